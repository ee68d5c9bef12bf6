/* The moving of bytes between words. */
#pragma once
#include "common/types.h"

#if defined(DOT_nvidia_dp4a) && !defined(EMULATE) || defined(ON_AMPERE)
#include "arch/nvidia/arithmetic.h"
#define picked_bytes prmt
#else
/* Each of the four low hexadecimal digits of `order` picks one of the eight bytes. */
INLINE uint picked_bytes(uint low, uint high, uint order) {
    const uchar4 places = (uchar4)(order & 7, order >> 4 & 7, order >> 8 & 7, order >> 12 & 7);
    return as_uint(shuffle2(as_uchar4(low), as_uchar4(high), places));
}
#endif

/* The lowest byte of each. */
INLINE uint joined_bytes(uint first, uint second, uint third, uint fourth) {
    return picked_bytes(picked_bytes(first, second, 0x40), picked_bytes(third, fourth, 0x40),
                        0x5410);
}
