/* One chunk of the grouped product on tensor cores. The weights are the instruction's taller
 * operand, 16 columns, and are unpacked in registers; 8 rows of x are the other.
 *
 * Lane q of a quad has k = 4q to 4q + 3 of each half of a chunk. That is the order for codes. For
 * 16-bit floats it is not, which does not matter since x comes in the same order.
 *
 * Fields are in offset binary, so whole words of them are decoded at once. */
#pragma once
#include "arch/nvidia/ampere.h"
#include "grouped/product.h"

#define dtype_int8_kind 1
#define dtype_float16_kind 2
#define dtype_bfloat16_kind 3
#define X_IS(dtype) (JOIN(X, _kind) == dtype##_kind)
#define X_SIZE (X_IS(dtype_int8) ? 1 : 2)

/* Groups are found, and sums scaled, for this many values of k at a time. */
#define SPAN 128

/* `reciprocal` is 2**31 over the divisor. The product of `value` and the divisor must be under
 * 2**30. */
INLINE int quotient_by(int value, uint reciprocal) {
    return (int)mul_hi(2 * (uint)value + 1, reciprocal);
}

/* A code of 8 bits less its zero point does not fit a byte. So the codes are multiplied as they
 * are, a third fragment of weights that are all 1 sums x, and that sum meets the zero points. */
#define SUMS_X (X_IS(dtype_int8) && FIELD_BITS == 8 && ZERO_POINTS)
#define ONES ((uint4)(0x01010101u))

#if X_IS(dtype_int8)
typedef int sum;
#define MMA(sums, a, b) MMA_SYNC("m16n8k32.row.col.s32.s8.s8.s32", "+r", sums, a, b)

/* In the form that less_zero_point takes. */
INLINE uint spread_zero_point(int zero_point) {
    return FIELD_BITS == 8 ? zero_point : (128 - FIELD_OF(0) - zero_point) * 0x01010101u;
}

/* No byte carries into the next. Codes of 8 bits keep their zero points: see SUMS_X. */
INLINE uint less_zero_point(uint fields, uint zero_point) {
    return (FIELD_BITS == 8 ? fields : fields + zero_point) ^ 0x80808080u;
}
#else
typedef float sum;
#if X_IS(dtype_float16)
#define PTX_TYPE "f16"
#define TOP_BYTE 0x64 /* of 1024, from where values are one apart */
#else
#define PTX_TYPE "bf16"
#define TOP_BYTE 0x43 /* of 128, likewise */
#endif
#define MMA(sums, a, b) \
    MMA_SYNC("m16n8k16.row.col.f32." PTX_TYPE "." PTX_TYPE ".f32", "+f", sums, a, b)

/* bfloat16 has no room for 8 bits under its top byte. */
#define BY_WAY_OF_FLOAT32 (FIELD_BITS == 8 && X_IS(dtype_bfloat16))

INLINE uint spread_zero_point(int zero_point) {
    const uint field = FIELD_OF(zero_point);
    return BY_WAY_OF_FLOAT32 ? 0x4b000000 + field : ((TOP_BYTE << 8) + field) * 0x10001;
}

/* Only its low byte is used. An instruction has room for one constant, and if ptxas knew this one
 * it would load the order into a register before each permutation. */
INLINE uint top_byte(void) { return (uint)get_local_id(0) << 8 | TOP_BYTE; }

/* Bytes 2 * pair and 2 * pair + 1, less the zero point, as two exact floats. */
INLINE uint less_zero_point(uint fields, uint zero_point, int pair) {
    if (BY_WAY_OF_FLOAT32) {
        const uint top = top_byte() << 16 | 0x4b00;
        const uint2 widened =
            (uint2)(prmt(fields, top, 0x5440 + 2 * pair), prmt(fields, top, 0x5441 + 2 * pair));
        const uint2 steps = as_uint2(as_float2(widened) - as_float(zero_point));
        return prmt(steps.x, steps.y, 0x7632);
    }
    const uint floats = prmt(fields, top_byte(), pair ? 0x4342 : 0x4140);
    if (X_IS(dtype_bfloat16)) return sub_bf16x2(floats, zero_point);
    uint steps;
    SUB_RN_X2("f16", steps, floats, zero_point);
    return steps;
}
#endif

/* `fields` is the first half of this lane's column, then of the column 8 further on, then both
 * second halves. `x` leads to the chunk in this lane's row of the first 8. */
INLINE void multiply_chunk(sum sums[][2 + SUMS_X][4], const uint4 fields[2], uint4 by_column,
                           uint x, int x_pitch) {
    const uint2 zero_points[2] = {by_column.lo, by_column.hi};
#if X_IS(dtype_int8)
    uint4 weights[2];
    UNROLLED for (int i = 0; i < 2; i++) {
        weights[i] = (uint4)(less_zero_point(fields[i].x, zero_points[i].x),
                             less_zero_point(fields[i].y, zero_points[i].y),
                             less_zero_point(fields[i].z, zero_points[i].x),
                             less_zero_point(fields[i].w, zero_points[i].y));
    }
    UNROLLED for (int down = 0; down < TILE_ROWS / 8; down++) {
        __local const uint *words = SHARED_AT(uint, x + 8 * down * x_pitch + lane_id() % 4 * 4);
        const uint2 codes = (uint2)(words[0], words[4]);
        UNROLLED for (int i = 0; i < 2; i++)
            MMA(sums[down][i], weights[i], codes);
        if (SUMS_X) MMA(sums[down][1 + SUMS_X], ONES, codes);
    }
#else
    UNROLLED for (int half_chunk = 0; half_chunk < 2; half_chunk++) {
        uint4 weights[2];
        UNROLLED for (int i = 0; i < 2; i++) {
            const uint2 words = half_chunk ? fields[i].hi : fields[i].lo;
            weights[i] = (uint4)(less_zero_point(words.x, zero_points[i].x, 0),
                                 less_zero_point(words.y, zero_points[i].y, 0),
                                 less_zero_point(words.x, zero_points[i].x, 1),
                                 less_zero_point(words.y, zero_points[i].y, 1));
        }
        UNROLLED for (int down = 0; down < TILE_ROWS / 8; down++) {
            const uint2 floats =
                *SHARED_AT(uint2, x + 8 * down * x_pitch + 32 * half_chunk + lane_id() % 4 * 8);
            UNROLLED for (int i = 0; i < 2; i++)
                MMA(sums[down][i], weights[i], floats);
        }
    }
#endif
}

/* At the end of a group. */
INLINE void take_off_zero_points(sum sums[][2 + SUMS_X][4], uint4 by_column) {
#if SUMS_X
    int zero_points[4];
    vstore4(as_int4(by_column), 0, zero_points);
    UNROLLED for (int down = 0; down < TILE_ROWS / 8; down++) {
        UNROLLED for (int i = 0; i < 8; i++)
            sums[down][i / 4][i % 4] -= zero_points[i / 2] * sums[down][2][i % 2];
        UNROLLED for (int i = 0; i < 4; i++)
            sums[down][2][i] = 0;
    }
#endif
}
