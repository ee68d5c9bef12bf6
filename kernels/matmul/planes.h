/* An int16 code is two planes of 8-bit codes: csrc/ops/matmul/int16.h says how. */
#pragma once
#include "common/types.h"

/* Flipping these bits gives both bytes one sign. */
#define PLANE_FLIPS(is_signed) ((ushort)((is_signed) ? 0x0080 : 0x8000))

/* Plane 0 is the high one. */
INLINE uchar plane_of(ushort code, int plane, bool is_signed) {
    return (uchar)((code ^ PLANE_FLIPS(is_signed)) >> (8 - 8 * plane));
}
