/* The loops round a CPU variant's inner kernel. Each core takes blocks of the result from a shared
 * counter. A block's sums stay in its cache while k goes by in slices; each slice of a is packed
 * once, in the form that the instruction wants, and then meets each of the block's panels of b.
 *
 * The variant defines SLICE, MR (the rows of a micro-tile, which it multiplies at once), a type
 * `workspace` with a member `codes`, and
 *     void pack_rows(workspace *, int rows, int depth, bool first);
 *     void pack_panel(workspace *, const panel_slice *);
 *     void multiply_rows(row_sums *, const workspace *, const panel_slice *, int top, int end);
 *     int row_correction(const workspace *, int row);
 * where the first of the sums are those of row `top`. */
#pragma once
#include "matmul/cpu_codes.h"
#include "matmul/tickets.h"

#define PANELS (TILE_COLUMNS / PANEL)

INLINE void finish_row(const product *job, tile at, int row, int column, uint correction,
                       const column_terms *columns, const row_sums *sums) {
    const row_terms terms = row_terms_at(job, at, row);
    const long index = result_index(job, at, row, column);
    const int count = job->columns - at.column - column;
    NOT_UNROLLED for (int i = 0; i < PANEL / LANES && i * LANES < count; i++) {
        finish(&job->stage, &terms, &columns[i], as_int16(as_uint16(sums->of[i]) + correction),
               index + i * LANES, count - i * LANES);
    }
}

/* Finishing each micro-tile at once lets its stores drain while the next is multiplied. If there
 * was no earlier slice, all use the same sums, which stay in L1. */
INLINE void finish_panel(const product *job, tile at, int column, const workspace *packed,
                         const panel_slice *slice, row_sums *sums) {
    column_terms columns[PANEL / LANES];
    NOT_UNROLLED for (int i = 0; i < PANEL / LANES; i++) {
        columns[i] = column_terms_at(job, at, column + i * LANES);
    }
    for (int top = 0; top < slice->rows; top += MR) {
        const int end = min(top + MR, slice->rows);
        for (int row = top; row < end; row++) {
            __global STORED(RESULT) *result =
                job->stage.result + result_index(job, at, row, column);

            for (int i = 0; i < PANEL; i += 64 / sizeof *result) PREFETCH_TO_L2(result + i);
        }
        row_sums *micro_tile = slice->first ? sums : sums + top;
        multiply_rows(micro_tile, packed, slice, top, end);
        for (int row = top; row < end; row++) {
            finish_row(job, at, row, column, (uint)row_correction(packed, row), columns,
                       micro_tile + row - top);
        }
    }
}

INLINE __global const int *weights_at(const product *job, tile at, int panel, int k) {
    return (__global const int *)(b_column(job, at, panel * PANEL) + (long)k * PANEL);
}

INLINE void compute_block(const product *job, const source *a, tile at, int2 block) {
    row_sums sums[PANELS][TILE_ROWS];
    im2col_row im2col[TILE_ROWS];
    workspace packed;
    const int rows = min(block.x, job->rows - at.row);
    const int panels = divide_up(min(block.y, job->columns - at.column), PANEL);
    if (a->shape.taps.x) find_im2col_rows(im2col, job, &a->shape, at, rows);
    for (int k = 0; k < job->b_depth; k += SLICE) {
        const int depth = min(job->b_depth - k, SLICE);
        if (a->shape.taps.x) {
            fetch_im2col_rows(&packed.codes, job, a, im2col, rows, k);
        } else {
            fetch_rows(&packed.codes, job, a, at, rows, k);
        }
        pack_rows(&packed, rows, depth, k == 0);
        for (int panel = 0; panel < panels; panel++) {
            const bool wraps = panel == panels - 1;
            const panel_slice slice = {
                weights_at(job, at, panel, k),
                weights_at(job, at, wraps ? 0 : panel + 1, k + wraps * depth), rows, depth, k == 0};
            pack_panel(&packed, &slice);
            if (k + SLICE < job->b_depth) {
                multiply_rows(sums[panel], &packed, &slice, 0, rows);
            } else {
                finish_panel(job, at, panel * PANEL, &packed, &slice, sums[k ? panel : 0]);
            }
        }
    }
}

KERNEL run(PRODUCT, IMAGE, PARAMETER(padding), long a_size, TICKETS) {
    const product job = THIS_PRODUCT;
    const source a = {THIS_IMAGE, job.a + a_size,
                      as_int(value_at_uchar(PARAMETER_OF(padding), 0) * 0x01010101u)};
    tile at;
    while (take_block(&at, &job, (long)get_num_groups(0), block, counter))
        compute_block(&job, &a, at, block);
}
