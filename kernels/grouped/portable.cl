/* Plain vectors, no local memory and any group size. An item computes a few rows of one panel, and
 * turns each code into a float as it is needed. Codes of x come as floats too. */
#include "grouped/product.h"

/* `count`, of rows, is a constant wherever these are inlined. */
INLINE void add_products(floatv *sums, int count, __global const float **rows, long k, uintv words,
                         uint shift, floatv zero_points) {
#pragma OPENCL FP_CONTRACT ON
    const floatv weights = CONVERT(float)(AS(int)(words >> shift & CODE_MASK)) - zero_points;
    UNROLLED for (int row = 0; row < count; row++)
        sums[row] += rows[row][k] * weights;
}

INLINE void sum_run(floatv *result, int count, __global const float **rows,
                    __global const uint *panel, long k, long end, floatv zero_points) {
    floatv sums[TILE_ROWS];
    UNROLLED for (int row = 0; row < count; row++)
        sums[row] = 0.0f;
    while (k < end) {
        __global const uint *words = panel + (long)word_of(k, BITS) * PANEL;
        if (k % CHUNK != 0 || end - k < CHUNK) {
            add_products(sums, count, rows, k, vload16(0, words), shift_of(k, BITS), zero_points);
            k++;
            continue;
        }
        NOT_UNROLLED for (long word = 0; word < CHUNK_WORDS; word++) {
            UNROLLED for (int field = 0; field < WORD_CODES; field++) {
                add_products(sums, count, rows, k + 4 * word + k_of(0, field, BITS),
                             vload16(word, words), field * BITS, zero_points);
            }
        }
        k += CHUNK;
    }
    UNROLLED for (int row = 0; row < count; row++)
        result[row] = sums[row];
}

KERNEL run(GROUPED_PRODUCT) {
    const grouped_product job = THIS_GROUPED_PRODUCT;
    const tile at = tile_at(&job, (long)get_global_id(0));
    if (!at.exists) return;
    __global const uint *panel = panel_of(&job, at.column);
    const int count = min(job.rows - at.row, TILE_ROWS);
    const bool in_parts = job.x_is_codes && job.group_size > EXACT_RUN;

    __global const float *rows[TILE_ROWS];
    floatv totals[TILE_ROWS], sums[TILE_ROWS];
    intv earlier[TILE_ROWS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        rows[row] = x_row(&job, at.row + row);
        totals[row] = 0.0f;
        earlier[row] = 0;
    }
    for (int group = 0, k = 0; k < job.depth; group++) {
        const floatv zeros = CONVERT(float)(stored_zero_points(&job, group, at.column));
        const floatv factors = scales_of_group(&job, group, at.column);
        for (const int end = group_end(&job, k); k < end;) {
            const int stop = k + min(end - k, EXACT_RUN);
            if (count == 1) {
                sum_run(sums, 1, rows, panel, k, stop, zeros);
            } else {
                sum_run(sums, TILE_ROWS, rows, panel, k, stop, zeros);
            }
            NOT_UNROLLED for (int row = 0; row < count; row++)
                add_run(&totals[row], &earlier[row], sums[row], factors, in_parts, stop == end);
            k = stop;
        }
    }
    NOT_UNROLLED for (int row = 0; row < count; row++)
        finish_totals(&job, at.row + row, at.column, totals[row]);
}
