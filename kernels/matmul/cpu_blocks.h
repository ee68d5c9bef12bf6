/* The loops round a CPU variant's inner kernel. Each core takes blocks of the result from a shared
 * counter. A block's sums stay in its cache while k goes by in slices; each slice of a is staged
 * once, in the form that the instruction wants, and then meets each of the block's panels of b.
 *
 * The variant defines SLICE, STRIP (the rows that it likes to multiply at once), a type
 * `workspace`, and
 *     void stage_row(workspace *, int row, __global const uchar *codes, int count, bool first);
 *     void stage_panel(workspace *, const panel_slice *, int rows);
 *     void multiply_rows(panel_sums *, const workspace *, const panel_slice *, int top, int end);
 *     int row_correction(const workspace *, int row); */
#pragma once
#include "matmul/cpu_panel.h"

#define PANELS (TILE_COLUMNS / PANEL)

INLINE void finish_row(const product *job, tile at, int row, int column, uint correction,
                       const column_terms *columns, const int16 *sums) {
    const row_terms terms = row_terms_at(job, at, row);
    const long index = result_index(job, at, row, column);
    const int count = job->columns - at.column - column;
    NOT_UNROLLED for (int i = 0; i < PANEL / LANES && i * LANES < count; i++) {
        finish(&job->stage, &terms, &columns[i], as_int16(as_uint16(sums[i]) + correction),
               index + i * LANES, count - i * LANES);
    }
}

/* Finishing strip by strip lets each one's stores drain while the next is multiplied. */
INLINE void finish_panel(const product *job, tile at, int rows, int column, const workspace *staged,
                         const panel_slice *slice, panel_sums *sums) {
    column_terms columns[PANEL / LANES];
    NOT_UNROLLED for (int i = 0; i < PANEL / LANES; i++) {
        columns[i] = column_terms_at(job, at, column + i * LANES);
    }
    for (int top = 0; top < rows; top += STRIP) {
        const int end = min(top + STRIP, rows);
        for (int row = top; row < end; row++) {
            __global STORED(RESULT) *result =
                job->stage.result + result_index(job, at, row, column);
            for (int i = 0; i < PANEL; i += 64 / sizeof *result) PREFETCH(result + i);
        }
        multiply_rows(sums, staged, slice, top, end);
        for (int row = top; row < end; row++) {
            finish_row(job, at, row, column, (uint)row_correction(staged, row), columns,
                       sums->of[row]);
        }
    }
}

INLINE __global const int *weights_at(const product *job, tile at, int panel, int k) {
    return (__global const int *)(b_column(job, at, panel * PANEL) + (long)k * PANEL);
}

INLINE void compute_block(const product *job, tile at, int2 block) {
    panel_sums sums[PANELS];
    workspace staged;
    const int rows = min(block.x, job->rows - at.row);
    const int panels = divide_up(min(block.y, job->columns - at.column), PANEL);
    for (int k = 0; k < job->b_depth; k += SLICE) {
        __global const uchar *codes = a_row(job, at, 0) + k;
        for (int row = 0; row < rows; row++, codes += job->a_depth) {
            PREFETCH(codes + SLICE);
            stage_row(&staged, row, codes, min(job->a_depth - k, SLICE), k == 0);
        }
        for (int panel = 0; panel < panels; panel++) {
            const bool wraps = panel == panels - 1;
            const panel_slice slice = {
                weights_at(job, at, panel, k),
                weights_at(job, at, wraps ? 0 : panel + 1, k + wraps * SLICE),
                min(job->b_depth - k, SLICE), k == 0};
            stage_panel(&staged, &slice, rows);
            if (k + SLICE < job->b_depth) {
                multiply_rows(&sums[panel], &staged, &slice, 0, rows);
            } else {
                finish_panel(job, at, rows, panel * PANEL, &staged, &slice, &sums[panel]);
            }
        }
    }
}

#include "matmul/tickets.h"
