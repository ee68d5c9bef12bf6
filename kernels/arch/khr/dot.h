/* common/dot4.h on cl_khr_integer_dot_product, for operands of one sign, so that it also suits
 * chips that do not accelerate the mixed forms. The accumulating forms saturate, and are no use. */
#pragma once
#include "common/emulation.h"
#include "common/same_sign.h"

#ifdef EMULATE
#define dot_4x8packed_ss_int(a, b) same_sign_dot(as_char4(a), as_char4(b), 0)
#define dot_4x8packed_uu_uint(a, b) same_sign_dot(as_uchar4(a), as_uchar4(b), 0u)
#endif

INLINE int dot4(uint a, uint b, int sum) {
#if IS_SIGNED(B)
    return as_int(as_uint(sum) + as_uint(dot_4x8packed_ss_int(a, b)));
#else
    return as_int(as_uint(sum) + dot_4x8packed_uu_uint(a, b));
#endif
}
