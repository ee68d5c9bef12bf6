/* Through local memory, for any GPU and any group size. 16 x 16 items share a tile of 64 x 64, and
 * each holds 4 x 4 results. Both operands are put there as floats, a chunk of k at a time. */
#include "grouped/scaled_weights.h"

#define PITCH (64 + 4) /* against bank conflicts */

typedef struct {
    float of[CHUNK][PITCH] __attribute__((aligned(16)));
} local_chunk;

/* Each item stores 4 values of k from `first` on, of one line, and the 4 that are 16 further. */
INLINE void stash(__local local_chunk *chunk, int line, int first, float4 values) {
    chunk->of[first][line] = values.x;
    chunk->of[first + 1][line] = values.y;
    chunk->of[first + 2][line] = values.z;
    chunk->of[first + 3][line] = values.w;
}

#ifdef SCALES_WEIGHTS
INLINE float4 weights_along(const grouped_product *job, const weight_meaning *meaning, int column,
                            int k) {
    const uint word = column_of(job, column)[word_of(k)] >> shift_of(k);
    const int last = job->depth - 1, size = job->group_size;
    const float4 values = four_values(meaning->values, word);
    float4 weights = 0.0f;
    NOT_UNROLLED for (int i = 0; i < (size % 4 ? 4 : 1); i++) {
        const weight_terms terms = terms_of_group(job, meaning, min(k + i, last) / size, column);
        weights = (int4)(0, 1, 2, 3) >= i ? SCALED(values, terms) : weights;
    }
    return weights;
}
#else
INLINE int4 zero_points_along(const grouped_product *job, int column, int k) {
    if (!job->zero_points) return (int4)(FIELD_OF(0));
    const int last = job->depth - 1, size = job->group_size;
    if (size % 4 == 0) return (int4)(zero_point_field(job, min(k, last) / size, column));
    int each[4];
    UNROLLED for (int i = 0; i < 4; i++)
        each[i] = zero_point_field(job, min(k + i, last) / size, column);
    return vload4(0, each);
}

INLINE float4 weights_along(const grouped_product *job, const weight_meaning *meaning, int column,
                            int k) {
    const uint word = column_of(job, column)[word_of(k)] >> shift_of(k);
    return decode_four(word, zero_points_along(job, column, k));
}
#endif

INLINE void add_products(float4 *sums, __local const float *x, __local const float *weights) {
#pragma OPENCL FP_CONTRACT ON
    const float4 down = *(__local const float4 *)x, across = *(__local const float4 *)weights;
    sums[0] += down.x * across;
    sums[1] += down.y * across;
    sums[2] += down.z * across;
    sums[3] += down.w * across;
}

KERNEL run(GROUPED_PRODUCT ANY_WEIGHT_MEANING) {
    __local local_chunk inputs, weights;
    const grouped_product given = THIS_GROUPED_PRODUCT, job = as_summed(given);
    DECLARE_MEANING(meaning);
    const tile at = tile_at(&job, (long)get_group_id(0));
    const int self = (int)get_local_id(0), line = self / 4;
    const int top = self / 16 * 4, left = self % 16 * 4;
    const bool in_runs = job.x_is_codes && job.group_size > EXACT_RUN;

    float4 totals[4], sums[4];
    int4 earlier[4];
    UNROLLED for (int row = 0; row < 4; row++) {
        totals[row] = sums[row] = 0.0f;
        earlier[row] = 0;
    }
    int group = 0, end = group_end(&job, 0), run_end = min(end, EXACT_RUN);
    for (int chunk = 0; chunk < job.depth; chunk += CHUNK) {
        UNROLLED for (int half_chunk = 0; half_chunk < CHUNK; half_chunk += 16) {
            const int first = half_chunk + self % 4 * 4;
            stash(&inputs, line, first,
                  *(__global const float4 *)(x_row(&job, at.row + line) + chunk + first));
            stash(&weights, line, first,
                  weights_along(&given, &meaning, at.column + line, chunk + first));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int k = chunk; k < min(chunk + CHUNK, job.depth);) {
            const int stop = min(run_end, chunk + CHUNK);
            _Pragma("unroll 8") for (int step = k - chunk; step < stop - chunk; step++)
                add_products(sums, &inputs.of[step][top], &weights.of[step][left]);
            k = stop;
            if (k < run_end) break;
            const float4 factors = scales_of_group(&job, group, at.column + left);
            UNROLLED for (int row = 0; row < 4; row++) {
                add_run(&totals[row], &earlier[row], sums[row], factors, in_runs, k == end);
                sums[row] = 0.0f;
            }
            if (k == end) {
                group++;
                end = group_end(&job, k);
            }
            run_end = k + min(end - k, EXACT_RUN);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    /* Moving the totals up keeps them in registers without a copy of the epilogue for each. */
    NOT_UNROLLED for (int row = 0; row < 4; row++) {
        finish_totals(&job, at.row + top + row, at.column + left, totals[0]);
        UNROLLED for (int i = 0; i < 3; i++)
            totals[i] = totals[i + 1];
    }
}
