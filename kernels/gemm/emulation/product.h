/* The frame of every emulated product. The rule's own file defines `add_run`, which continues ROWS
 * rows of sums over some depth, and then includes this.
 *
 * Neighbouring items share a tile. On a GPU they go across it, so that a warp loads whole lines of
 * b. On a CPU they go down it, so that a panel of b stays in cache. */
#pragma once

#define DOWN (TILE_ROWS / ROWS)
#define ACROSS (TILE_COLUMNS / LANES)

INLINE long padded(int lines, int width) { return (long)divide_up(lines, width) * width; }

INLINE panels panels_of(const product *job, tile at) {
    const long a_line = at.a_batch * padded(job->rows, ROWS) + at.row;
    const long b_line = at.b_batch * padded(job->columns, B_PANEL) + at.column / B_PANEL * B_PANEL;
    const panels first = {(__global const int *)job->a + a_line * job->a_depth * 2,
                          (__global const int *)job->b + b_line * job->a_depth * 2 +
                              at.column % B_PANEL};
    return first;
}

INLINE floatv run_scales_at(const product *job, tile at, int row, long run) {
    const run_scales a = job->stage.scales.a, b = job->stage.scales.b;
    const long a_line = (long)at.a_batch * job->rows + row_within(job, at, row);
    const long b_line = (long)at.b_batch * job->columns + at.column;
    const floatv columns =
        b.first ? READ(float)(b.first + run * b.run_step + b_line, job->columns - at.column)
                : (floatv)(1);
    return (a.first ? a.first[run * a.run_step + a_line] : 1.0f) * columns;
}

INLINE floatv initial_at(const product *job, tile at, int row) {
    __global const float *initial = job->stage.scales.initial;
    if (!initial || at.row + row >= job->rows) return 0;
    return READ(float)(initial + result_index(job, at, row, 0), job->columns - at.column);
}

KERNEL run(PRODUCT, int4 widths, int4 manner) {
    const product job = THIS_PRODUCT;
#ifdef TERMS
    widths.y = TERMS;
#endif
    const rule unit = {widths.x, widths.y, widths.z, widths.w, manner.x, manner.y, manner.z};
    const long index = (long)get_group_id(0) * GROUP + (long)get_local_id(0);
    if (index / (DOWN * ACROSS) >= tile_count(&job, TILE_ROWS, TILE_COLUMNS)) return;
    const int item = (int)(index % (DOWN * ACROSS));
    tile at = tile_at(&job, index / (DOWN * ACROSS), TILE_ROWS, TILE_COLUMNS);
    at.row += (ON_CPU ? item % DOWN : item / ACROSS) * ROWS;
    at.column += (ON_CPU ? item / DOWN : item % ACROSS) * LANES;
    if (at.row >= job.rows || at.column >= job.columns) return;

    const panels first = panels_of(&job, at);
    const bool is_cut = job.stage.scales.interval;
    const int length = is_cut ? job.stage.scales.interval : job.a_depth;
    floatv totals[ROWS], sums[ROWS];
    NOT_UNROLLED for (int row = 0; row < ROWS; row++)
        totals[row] = initial_at(&job, at, row);
    for (long run = 0, k = 0; k < job.a_depth; run++, k += length) {
        FOR_EACH_ROW (row) sums[row] = is_cut ? (floatv)(0) : totals[row];
        add_run(sums, ahead(first, k), min(length, job.a_depth - (int)k), &unit);
        FOR_EACH_ROW (row) {
            totals[row] =
                is_cut ? fma(sums[row], run_scales_at(&job, at, row, run), totals[row]) : sums[row];
        }
    }
#ifdef ON_AMPERE
    cp_async_wait_all();
#endif
    const column_terms columns = column_terms_at(&job, at, 0);
    NOT_UNROLLED for (int row = 0; row < ROWS; row++) {
        const row_terms terms = row_terms_at(&job, at, row);
        finish_at(&job, at, row, 0, &terms, &columns, AS(int)(totals[row]));
    }
}
