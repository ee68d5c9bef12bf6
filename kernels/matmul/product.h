/* What all variants of the product share: their arguments, the order of tiles, and the epilogue.
 *
 * A kernel sums raw codes, of types A and B, and hands the sums to `finish_at`. b is packed and
 * padded with zeros, so whatever a kernel reads from a beyond K adds nothing. If FLOAT is defined,
 * the operands are floats, b is not packed, and neither may be read beyond its lines.
 *
 * With PLANE_ROWS, a holds int16 codes, and the product's rows are their planes: that many high
 * rows, the same low ones, and so on. A row of results then goes by the number of its high row, and
 * `a_depth` counts codes. */
#pragma once
#ifdef FLOAT
#include "epilogue/float_epilogue.h"
#elif defined(PLANE_ROWS)
#include "epilogue/wide_sums.h"
#include "matmul/planes.h"
#else
#include "epilogue/epilogue.h"
#endif

#ifdef PLANE_ROWS
#define PLANES 2
#define RESULT_ROWS(job) (job)->stage.rows
#define RESULT_ROW(row) \
    (int)((uint)(row) / (2 * PLANE_ROWS) * PLANE_ROWS + (uint)(row) % PLANE_ROWS)
#else
#define PLANES 1
#define RESULT_ROWS(job) (job)->rows
#define RESULT_ROW(row) (row)
#endif

typedef struct {
    __global const uchar *a, *b;
    __global const int2 *batch_table; /* a's and b's matrix for each batch; null if not broadcast */
    int batches, rows, columns, depth;
    int a_depth,
        b_depth; /* bytes in a row of a, and in a padded column (or with B_BY_ROWS, row) of b */
    int a_matrices, b_matrices;
    long b_matrix_size;
    epilogue stage;
} product;

#define PRODUCT \
    INPUT(uchar, a), INPUT(uchar, b), INPUT(int2, batch_table), int4 sizes, int4 extents, \
        long b_matrix_size, EPILOGUE
#define THIS_PRODUCT \
    {TENSOR(a), TENSOR(b), batch_table_buffer, sizes.x,   sizes.y,       sizes.z,      sizes.w, \
     extents.x, extents.y, extents.z,          extents.w, b_matrix_size, THIS_EPILOGUE}

typedef struct {
    int batch, a_batch, b_batch;
    int row, column; /* of its first element */
} tile;

INLINE int divide_up(int size, int step) { return (size + step - 1) / step; }

/* A kernel with large tiles can count them in 32 bits, which divide faster. */
#ifndef TILE_INDEX
#define TILE_INDEX long
#endif

INLINE TILE_INDEX tile_count(const product *job, int rows, int columns) {
    return (TILE_INDEX)job->batches * divide_up(job->rows, rows) * divide_up(job->columns, columns);
}

INLINE tile tile_in(int batch, int row, int column, const product *job) {
    const int2 matrices = job->batch_table ? job->batch_table[batch] : (int2)(batch);
    const tile found = {batch, matrices.x, matrices.y, row, column};
    return found;
}

/* Tiles go `most` down and then across (a threadblock swizzle), so that those in flight together
 * share rows and columns in cache. */
INLINE tile swizzled_tile(const product *job, TILE_INDEX index, int rows, int columns, int most) {
    const int down = divide_up(job->rows, rows);
    const TILE_INDEX across = divide_up(job->columns, columns);
    const int batch = job->batches == 1 ? 0 : (int)(index / (down * across));
    index -= batch * (down * across);
    const int top = (int)(index / most / across) * most, height = min(most, down - top);
    index -= top * across;
    const int column = (int)(height == most ? index / most : index / height);
    return tile_in(batch, (top + (int)(index - (TILE_INDEX)column * height)) * rows,
                   column * columns, job);
}

INLINE tile tile_at(const product *job, TILE_INDEX index, int rows, int columns) {
    return swizzled_tile(job, index, rows, columns, 16);
}

/* From here on, rows and columns count from the tile's corner. Those beyond the matrix read as
 * its last one, and are not written. */

INLINE int row_within(const product *job, tile at, int row) {
    return min(at.row + row, job->rows - 1);
}

/* The row of a, and of the results, that this one belongs to. */
INLINE int codes_row(const product *job, tile at, int row) {
    return min(RESULT_ROW(at.row + row), RESULT_ROWS(job) - 1);
}

INLINE __global const uchar *a_row(const product *job, tile at, int row) {
    return job->a +
           ((long)at.a_batch * RESULT_ROWS(job) + codes_row(job, at, row)) * job->a_depth * PLANES;
}

/* In a layout with panels, `column` must start one. */
INLINE __global const uchar *b_column(const product *job, tile at, int column) {
    const long within = min(at.column + column, job->columns - 1);
    return job->b + at.b_batch * job->b_matrix_size + within * job->b_depth;
}

/* With B_BY_ROWS. It starts at the matrix's first column, not the tile's. */
INLINE __global const uchar *b_row(const product *job, tile at, int k) {
    return job->b + at.b_batch * job->b_matrix_size + (long)k * job->b_depth;
}

INLINE row_terms row_terms_at(const product *job, tile at, int row) {
    const long within = codes_row(job, at, row);
    return load_row_terms(&job->stage, (long)at.batch * RESULT_ROWS(job) + within,
                          (long)at.a_batch * RESULT_ROWS(job) + within);
}

INLINE column_terms column_terms_at(const product *job, tile at, int column) {
    const int within = min(at.column + column, job->columns - 1);
    return load_column_terms(&job->stage, at.batch, within,
                             (long)at.b_batch * job->columns + within, job->columns - within);
}

INLINE long result_index(const product *job, tile at, int row, int column) {
    return ((long)at.batch * RESULT_ROWS(job) + RESULT_ROW(at.row + row)) * job->columns +
           at.column + column;
}

INLINE void finish_at(const product *job, tile at, int row, int column, const row_terms *for_row,
                      const column_terms *for_columns, intv sums) {
    const int count = job->columns - at.column - column;
    if (at.row + row >= job->rows || count <= 0) return;
    finish(&job->stage, for_row, for_columns, sums, result_index(job, at, row, column), count);
}

#ifdef PLANE_ROWS
INLINE void finish_planes_at(const product *job, tile at, int row, int column,
                             const row_terms *for_row, const column_terms *for_columns, intv high,
                             intv low) {
    const int count = job->columns - at.column - column;
    if (RESULT_ROW(at.row + row) >= RESULT_ROWS(job) || count <= 0) return;
    const long index = result_index(job, at, row, column);
#ifdef QUICK_SUMS
    if (!all_hold(&for_columns->quick)) { /* rare, so its terms get no registers */
        const column_terms again = column_terms_at(job, at, column);
        WRITE(STORED(RESULT))(
            job->stage.result + index, count,
            wide_results_of(&job->stage, for_row, &again, joined_planes(high, low)));
        return;
    }
#endif
    finish_planes(&job->stage, for_row, for_columns, high, low, index, count);
}
#endif
