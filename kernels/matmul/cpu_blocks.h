/* The loops round a CPU variant's inner kernel. Each core takes blocks of the result from a shared
 * counter. A block's sums stay in its cache while k goes by in slices; each slice of a is staged
 * once, in the form that the instruction wants, and then meets each of the block's panels of b.
 *
 * The variant defines SLICE, the type `staged_rows`, and
 *     void stage_row(staged_rows *, int row, __global const uchar *codes, int count, bool first);
 *     void multiply_panel(panel_sums *, const staged_rows *, int rows,
 *                         __global const int *weights, int depth, bool first);
 *     int row_correction(const staged_rows *, int row);
 * `first` marks the first slice. `depth` is a multiple of 64, and the `count` codes may be fewer.
 */
#pragma once
#include "matmul/cpu_panel.h"

#define PANELS (TILE_COLUMNS / PANEL)

INLINE void finish_panel(const product *job, tile at, const staged_rows *staged, int rows,
                         int column, const panel_sums *sums) {
    column_terms columns[PANEL / LANES];
    NOT_UNROLLED for (int i = 0; i < PANEL / LANES; i++) {
        columns[i] = column_terms_at(job, at, column + i * LANES);
    }
    for (int row = 0; row < rows; row++) {
        const row_terms terms = row_terms_at(job, at, row);
        const uint correction = (uint)row_correction(staged, row);
        NOT_UNROLLED for (int i = 0; i < PANEL / LANES; i++) {
            finish_at(job, at, row, column + i * LANES, &terms, &columns[i],
                      as_int16(as_uint16(sums->of[row][i]) + correction));
        }
    }
}

INLINE void compute_block(const product *job, tile at, int2 block) {
    panel_sums sums[PANELS];
    staged_rows staged;
    const int rows = min(block.x, job->rows - at.row);
    const int panels = divide_up(min(block.y, job->columns - at.column), PANEL);
    for (int k = 0; k < job->b_depth; k += SLICE) {
        __global const uchar *codes = a_row(job, at, 0) + k;
        for (int row = 0; row < rows; row++, codes += job->a_depth) {
            stage_row(&staged, row, codes, min(job->a_depth - k, SLICE), k == 0);
        }
        for (int panel = 0; panel < panels; panel++) {
            __global const uchar *weights = b_column(job, at, panel * PANEL) + (long)k * PANEL;
            multiply_panel(&sums[panel], &staged, rows, (__global const int *)weights,
                           min(job->b_depth - k, SLICE), k == 0);
        }
    }
    for (int panel = 0; panel < panels; panel++) {
        finish_panel(job, at, &staged, rows, panel * PANEL, &sums[panel]);
    }
}

KERNEL run(PRODUCT, int2 block, volatile __global uint *counter) {
    const product job = THIS_PRODUCT;
    const long blocks = tile_count(&job, block.x, block.y);
    long index;
    while ((index = atomic_inc(counter)) < blocks) {
        compute_block(&job, tile_at(&job, index, block.x, block.y), block);
    }
    /* Every core draws one ticket too many. The last to do so leaves the counter as it found it. */
    if (index == blocks + (long)get_num_groups(0) - 1) atomic_xchg(counter, 0);
}
