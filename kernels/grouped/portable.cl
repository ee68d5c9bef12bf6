/* Plain vectors, no local memory and any group size. An item computes a few rows of one panel, and
 * turns each code into a float as it is needed. Codes of x come as floats too. */
#include "grouped/product.h"

/* Each lane has its column's field for k in its lowest bits. */
INLINE uintv fields_at(__global const uint *panel, long k) {
    return vload16(word_of(k), panel) >> shift_of(k);
}

INLINE void add_products(floatv *sums, int count, __global const float **rows, long k, uintv words,
                         floatv zero_points) {
#pragma OPENCL FP_CONTRACT ON
    const floatv weights = DECODE_LANES(words, zero_points);
    FOR_EACH_ROW (row, count) sums[row] += rows[row][k] * weights;
}

INLINE void sum_run(floatv *result, int count, __global const float **rows,
                    __global const uint *panel, long k, long end, floatv zero_points) {
    floatv sums[TILE_ROWS];
    FOR_EACH_ROW (row, count) sums[row] = 0.0f;
    while (k < end) {
        NOT_UNROLLED for (; k % 4 == 0 && k + 4 <= end; k += 4) {
            const uintv words = fields_at(panel, k);
            UNROLLED for (int i = 0; i < 4; i++)
                add_products(sums, count, rows, k + i, words >> 8 * i, zero_points);
        }
        if (k == end) break;
        add_products(sums, count, rows, k, fields_at(panel, k), zero_points);
        k++;
    }
    FOR_EACH_ROW (row, count) result[row] = sums[row];
}

KERNEL run(GROUPED_PRODUCT) {
    const grouped_product job = THIS_GROUPED_PRODUCT;
    const tile at = tile_at(&job, (long)get_global_id(0));
    if (!at.exists) return;
    __global const uint *panel = panel_of(&job, at.column);
    const int count = min(job.rows - at.row, TILE_ROWS);
    const bool in_runs = job.x_is_codes && job.group_size > EXACT_RUN;

    __global const float *rows[TILE_ROWS];
    floatv totals[TILE_ROWS], sums[TILE_ROWS];
    intv earlier[TILE_ROWS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        rows[row] = x_row(&job, at.row + row);
        totals[row] = 0.0f;
        earlier[row] = 0;
    }
    for (int group = 0, k = 0; k < job.depth; group++) {
        const floatv zeros = CONVERT(float)(zero_point_fields(&job, group, at.column));
        const floatv factors = scales_of_group(&job, group, at.column);
        for (const int end = group_end(&job, k); k < end;) {
            const int stop = k + min(end - k, EXACT_RUN);
            if (count == 1) {
                sum_run(sums, 1, rows, panel, k, stop, zeros);
            } else {
                sum_run(sums, TILE_ROWS, rows, panel, k, stop, zeros);
            }
            NOT_UNROLLED for (int row = 0; row < count; row++)
                add_run(&totals[row], &earlier[row], sums[row], factors, in_runs, stop == end);
            k = stop;
        }
    }
    NOT_UNROLLED for (int row = 0; row < count; row++)
        finish_totals(&job, at.row + row, at.column, totals[row]);
}
