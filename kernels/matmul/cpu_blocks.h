/* The loops round a CPU variant's inner kernel. The result is cut into blocks, and k into slices.
 * Each slice of a block's rows of a is packed once, in the form that the instruction wants, and
 * then meets each of the block's panels of b. If one slice takes in all of k, the rows stay for the
 * core's next block too. Otherwise the block's sums stay in its cache while the slices go by.
 *
 * The variant defines MR (the rows of a micro-tile, which it multiplies at once), a type
 * `workspace` with a member `codes`, and
 *     void pack_rows(workspace *, int rows, int depth, bool first);
 *     void pack_panel(workspace *, const panel_slice *);
 *     void multiply_rows(row_sums *, const workspace *, const panel_slice *, int top, int end);
 *     void correct_sums(row_sums *, const workspace *, int top, int end);
 * where the first of the sums are those of row `top`. csrc/ops/matmul/cores.c sizes the blocks. */
#pragma once
#include "matmul/cpu_backlog.h"
#include "matmul/cpu_codes.h"
#include "matmul/cpu_shares.h"

#ifndef BEFORE_PRODUCTS
#define BEFORE_PRODUCTS
#define AFTER_PRODUCTS
#endif

/* What a core keeps from block to block. */
typedef struct {
    row_sums micro_tiles[2][MR]; /* for sums that start in the last slice */
    backlog waiting;
    workspace packed;
    im2col_row im2col[TILE_ROWS];
    row_sums *sums; /* of each panel in turn */
    int turn;       /* of the two micro-tiles */
    int2 held;      /* the matrix of a and the first of its rows that `packed` has whole */
} core;

/* Finishing each micro-tile by itself lets its stores drain while the next is multiplied. */
INLINE void finish_panel(core *own, tile at, const panel_slice *slice, row_sums *sums) {
    backlog *waiting = &own->waiting;
    for (int top = 0; top < slice->rows; top += MR) {
        const int end = min(top + MR, slice->rows);
        row_sums *micro_tile = slice->first ? own->micro_tiles[own->turn] : sums + top;
        multiply_rows(micro_tile, &own->packed, slice, top, end);
        correct_sums(micro_tile, &own->packed, top, end);
        if (waiting->row < waiting->end) work_off(waiting, MR);
        NOT_UNROLLED for (int i = 0; top == 0 && i < PANEL / LANES; i++)
            waiting->columns[i] = column_terms_at(waiting->job, at, i * LANES);
        waiting->at = at;
        waiting->row = top;
        waiting->end = end;
        waiting->sums = micro_tile;
        const long pitch = waiting->job->columns;
        waiting->ahead = end < slice->rows ? MR / PLANES * pitch : PANEL - top / PLANES * pitch;
#ifdef FINISHES_LATE
        own->turn ^= 1;
#else
        work_off(waiting, MR);
#endif
    }
}

INLINE void fetch_slice(core *own, const source *a, tile at, int rows, int k, int depth) {
    const product *job = own->waiting.job;
    work_off(&own->waiting, MR); /* or its sums might be overwritten */
    if (a->shape.taps.x) {
        if (k == 0) find_im2col_rows(own->im2col, job, &a->shape, at, rows);
        fetch_im2col_rows(&own->packed.codes, job, a, own->im2col, rows, k, depth);
    } else {
        fetch_rows(&own->packed.codes, job, a, at, rows, k, depth);
    }
    pack_rows(&own->packed, rows, depth, k == 0);
}

INLINE __global const int *weights_at(const product *job, tile at, int column, int k) {
    return (__global const int *)(b_column(job, at, column) + (long)k * PANEL);
}

/* `block` has its rows, its columns and the depth of its slices. The core's next block is likely to
 * lie `onward` columns from this one. */
INLINE void compute_block(core *own, const source *a, tile at, int4 block, int onward) {
    const product *job = own->waiting.job;
    const int rows = min(block.x, job->rows - at.row);
    const int columns = min(block.y, job->columns - at.column);
    const bool is_held = own->held.x == at.a_batch && own->held.y == at.row;
    if (block.z == job->b_depth) own->held = (int2)(at.a_batch, at.row);
    for (int k = 0; k < job->b_depth; k += block.z) {
        const int depth = min(job->b_depth - k, block.z);
        const bool is_last = k + depth == job->b_depth;
        if (!is_held) fetch_slice(own, a, at, rows, k, depth);
        row_sums *sums = own->sums;
        for (int column = 0; column < columns; column += PANEL) {
            int2 next = (int2)(column + PANEL, k);
            if (next.x >= columns) next = is_last ? (int2)(onward, 0) : (int2)(0, k + depth);
            const panel_slice slice = {weights_at(job, at, column, k),
                                       weights_at(job, at, next.x, next.y),
                                       rows,
                                       depth,
                                       k == 0,
                                       &own->waiting};
            pack_panel(&own->packed, &slice);
            if (is_last) {
                const tile panel = {at.batch, at.a_batch, at.b_batch, at.row, at.column + column};
                finish_panel(own, panel, &slice, sums);
            } else {
                multiply_rows(sums, &own->packed, &slice, 0, rows);
            }
            sums += divide_up(rows, MR) * MR;
        }
    }
}

/* `block.w` is the walk's `worth_stealing`, and `pitch` that of the rows' codes. */
KERNEL run(PRODUCT, IMAGE, PARAMETER(padding), long a_size, int4 block, int pitch,
           COUNTER counters) {
    const product job = THIS_PRODUCT;
    const source a = {THIS_IMAGE, job.a + a_size, padding_word(PARAMETER_OF(padding)), 4 * pitch};
    row_sums memory[CORE_BYTES / sizeof(row_sums)];
    core own;
    own.packed.codes.words = (int *)memory;
    own.packed.codes.pitch = pitch;
    own.sums = memory + divide_up(divide_up(block.x, MR) * MR * pitch, PANEL);
    own.waiting.job = &job;
    own.waiting.at = tile_in(0, 0, 0, &job);
    own.waiting.row = own.waiting.end = own.turn = 0;
    own.held = -1;

    const uint down = divide_up(job.rows, block.x), across = divide_up(job.columns, block.y);
    walk way = {counters, tile_count(&job, block.x, block.y), get_num_groups(0), get_group_id(0),
                block.w};
    BEFORE_PRODUCTS;
    for (long index; (index = claim_block(&way)) >= 0;) {
        const uint band = (uint)index / across, place = (uint)index - band * across;
        const uint following = (way.visited ? place + across - 1 : place + 1) % across;
        const tile at = tile_in(band / down, band % down * block.x, place * block.y, &job);
        compute_block(&own, &a, at, block, (int)(following * block.y) - at.column);
    }
    work_off(&own.waiting, MR);
    AFTER_PRODUCTS;
}
