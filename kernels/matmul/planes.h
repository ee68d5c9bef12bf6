/* An int16 code is two planes of 8-bit codes: csrc/ops/matmul/int16.h says how. */
#pragma once
#include "common/picked_bytes.h"

/* Flipping these bits gives both bytes one sign. */
#define PLANE_FLIPS(is_signed) ((ushort)((is_signed) ? 0x0080 : 0x8000))

/* Plane 0 is the high one. */
INLINE uchar plane_of(ushort code, int plane, bool is_signed) {
    return (uchar)((code ^ PLANE_FLIPS(is_signed)) >> (8 - 8 * plane));
}

/* A word of each signed plane, the high one first. */
INLINE uint2 planes_of_four(uint2 codes) {
    return (uint2)(picked_bytes(codes.x, codes.y, 0x7531),
                   picked_bytes(codes.x, codes.y, 0x6420) ^ 0x80808080u);
}
