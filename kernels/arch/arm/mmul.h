/* cl_arm_matrix_multiply: 16 items together add the product of two 4 x 4 matrices to a third.
 *
 * A block is 16 items with consecutive ids in dimension 0, from a multiple of 16. Its item
 * 4 * i + j, for which mmul_row() is i and mmul_column() is j, passes a[i][j], b[i][j] and
 * sums[i][j], and gets back
 *
 *     sums[i][j] + a[i][0] * b[0][j] + a[i][1] * b[1][j] + a[i][2] * b[2][j] + a[i][3] * b[3][j]
 *
 * So an item reads a at row i and depth j, but b at depth i and column j. For floats, an element is
 * one value, and the order and rounding of the additions are the chip's own. For codes, an element
 * of a or b is a word of four values of k and `*` is their dot product, so the matrices are 4 x 16
 * and 16 x 4. Both have the same sign. Arm publishes no specification: these are the places that
 * Compute Library's kernels use.
 *
 * GROUP is a multiple of 16. Every item of the group must make every call, even one whose results
 * lie beyond the matrix. A kernel starts with DECLARE_MMUL(unit) and passes `unit` to each call. */
#pragma once
#include "common/emulation.h"

#if GROUP % 16
#error "arm_matrix_multiply needs whole blocks of 16 items"
#endif

INLINE int mmul_row(void) { return (int)get_local_id(0) % 16 / 4; }
INLINE int mmul_column(void) { return (int)get_local_id(0) % 4; }

/* Where emulated items exchange their operands. */
typedef __local uint2 *mmul_unit;

#ifdef EMULATE
#define DECLARE_MMUL(unit) __local uint2 unit[GROUP]
#define arm_matrix_multiply(a, b, sum) emulated_matrix_multiply(unit, a, b, sum)

INLINE void share_elements(mmul_unit unit, uint a, uint b) {
    barrier(CLK_LOCAL_MEM_FENCE);
    unit[get_local_id(0)] = (uint2)(a, b);
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* a[i][k] and b[k][j] */
INLINE uint2 factors_at(mmul_unit unit, int k) {
    const mmul_unit block = unit + get_local_id(0) / 16 * 16;
    return (uint2)(block[4 * mmul_row() + k].x, block[4 * k + mmul_column()].y);
}

#define DEFINE_MATRIX_MULTIPLY(element, total, multiply_add) \
    OVERLOADED total emulated_matrix_multiply(mmul_unit unit, element a, element b, total sum) { \
        share_elements(unit, as_uint(a), as_uint(b)); \
        UNROLLED for (int k = 0; k < 4; k++) { \
            const uint2 factors = factors_at(unit, k); \
            sum = multiply_add(as_##element(factors.x), as_##element(factors.y), sum); \
        } \
        return sum; \
    }
DEFINE_MATRIX_MULTIPLY(char4, int, same_sign_dot);
DEFINE_MATRIX_MULTIPLY(uchar4, uint, same_sign_dot);
DEFINE_MATRIX_MULTIPLY(float, float, fma);
#else
#pragma OPENCL EXTENSION cl_arm_matrix_multiply : enable
#define DECLARE_MMUL(unit) const mmul_unit unit = 0
#endif

INLINE int mmul_int8(mmul_unit unit, uint a, uint b, int sum) {
    return arm_matrix_multiply(as_char4(a), as_char4(b), sum);
}

INLINE int mmul_uint8(mmul_unit unit, uint a, uint b, int sum) {
    return as_int(arm_matrix_multiply(as_uchar4(a), as_uchar4(b), as_uint(sum)));
}

INLINE float mmul_float32(mmul_unit unit, float a, float b, float sum) {
    return arm_matrix_multiply(a, b, sum);
}

/* Takes the bits of two halves. Widening them is exact, and needs no cl_khr_fp16. */
INLINE float mmul_float16(mmul_unit unit, ushort a, ushort b, float sum) {
    return mmul_float32(unit, vload_half(0, (const half *)&a), vload_half(0, (const half *)&b),
                        sum);
}
