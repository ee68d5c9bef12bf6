/* Plain OpenCL C 1.2 with no local memory and any group size. An item computes one block.
 * Floats are summed as Compute Library sums them: by fused multiply-adds, in order of k. */
#include "gemm/blocks/operands.h"

#ifdef HALF_SUMS
/* The product of two halves is exact in float32. Its sum with a third is rounded to odd, by the
 * sign of what float32 lost, so that the rounding to float16 is the only one that counts. */
INLINE floatv fma_in_half(floatv a, floatv b, floatv c) {
    const floatv product = a * b, sum = product + c, rest = sum - product;
    const floatv lost = (product - (sum - rest)) + (c - rest);
    const intv bits = AS(int)(sum), towards_zero = (bits ^ AS(int)(lost)) >> 31;
    return to_half_precision(fabs(lost) > 0.0f ? AS(float)((bits + towards_zero) | 1) : sum);
}
#define FMA fma_in_half
#else
#define FMA fma
#endif

INLINE intv multiply_add(STORED(A) a, VECTOR(STORED(B)) b, intv sums, int2 code_offsets) {
#ifdef FLOAT
    return AS(int)(FMA((floatv)(WIDEN_ONE(A)(a)), WIDEN(B)(b), AS(float)(sums)));
#else
    const uintv columns = AS(uint)(CONVERT(int)(b)) + (uint)code_offsets.y;
    return AS(int)(AS(uint)(sums) + columns * ((uint)(int)a + (uint)code_offsets.x));
#endif
}

KERNEL run(BLOCK_PRODUCT) {
    const product job = THIS_PRODUCT;
    const layout a = LAYOUT_OF(a), b = LAYOUT_OF(b), result = LAYOUT_OF(result);
    const long index = (long)get_group_id(0) * GROUP + (long)get_local_id(0);
    if (index >= tile_count(&job, TILE_ROWS, TILE_COLUMNS)) return;
    const block own = block_at(&job, &a, &b, tile_in_rows(&job, index, 1));

    intv sums[TILE_ROWS], finished[TILE_ROWS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++)
        sums[row] = 0;
    for (int run = 0; run * RUN < job.depth; run++) {
        const int steps = min(RUN, job.depth - run * RUN);
        for (int step = 0; step < steps; step++) {
            const VECTOR(STORED(B)) columns =
                read_columns(&own, &b, run * b.run_step + step * b.depth_step);
            UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
                sums[row] = multiply_add(own.rows[row][run * a.run_step + step * a.depth_step],
                                         columns, sums[row], code_offsets);
            }
        }
    }
    UNROLLED for (int row = 0; row < TILE_ROWS; row++)
        finished[row] = sums[row];
    finish_block(&job, &own, &result, finished);
}
