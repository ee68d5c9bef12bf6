/* What the kernels of the grouped product share. For each row and output, in order of the groups,
 *
 *     total += float(sum of x * (code - zero point) over the group) * the group's scale
 *
 * and `finish_totals` does the rest. If x holds codes, each sum must be exact, and the host has
 * seen to it that it fits int32. X is x's type. */
#pragma once
#include "epilogue/epilogue.h"
#include "grouped/layout.h"
#include "grouped/terms.h"

/* Floats hold every sum of this many products of codes exactly: 512 * 128 * 255 < 2**24. */
#define EXACT_RUN 512

/* The first `count` of a tile's rows, where `count` is a constant once the function is inlined. A
 * loop up to `count` itself would be unrolled before that, and keep its sums in memory. */
#define FOR_EACH_ROW(row, count) \
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) \
        if (row < (count))

typedef struct {
    __global const STORED(X) *x;
    __global const uint *words;
    __global const float *scales;
    __global const char *zero_points;
    int rows, columns, depth, group_size;
    long x_pitch, column_words;
    bool x_is_codes;
    epilogue stage;
} grouped_product;

#define GROUPED_PRODUCT \
    INPUT(STORED(X), x), INPUT(uchar, packed), INPUT(float, group_scales), \
        INPUT(char, zero_points), int4 sizes, long x_pitch, long column_words, long x_is_codes, \
        EPILOGUE
#define THIS_GROUPED_PRODUCT \
    {TENSOR(x), \
     (__global const uint *)TENSOR(packed), \
     TENSOR(group_scales), \
     TENSOR(zero_points), \
     sizes.x, \
     sizes.y, \
     sizes.z, \
     sizes.w, \
     x_pitch, \
     column_words, \
     x_is_codes != 0, \
     THIS_EPILOGUE}

typedef struct {
    int row, column;
    bool exists;
} tile;

/* Tiles go a few down and then across, so that both operands are met again in cache. */
INLINE tile tile_among(int rows, int columns, long index) {
    const int most_down = 8;
    const int down = (rows - 1) / TILE_ROWS + 1;
    const long sweep_tiles = (long)most_down * ((columns - 1) / TILE_COLUMNS + 1);
    const int top = (int)(index / sweep_tiles) * most_down;
    const int height = clamp(down - top, 1, most_down);
    const int within = (int)(index % sweep_tiles);
    const tile at = {(top + within % height) * TILE_ROWS, within / height * TILE_COLUMNS,
                     top < down && within / height < sweep_tiles / most_down};
    return at;
}

INLINE tile tile_at(const grouped_product *job, long index) {
    return tile_among(job->rows, job->columns, index);
}

/* Rows beyond the last repeat it, and so do the columns of `column_of`. */
INLINE __global const STORED(X) *x_row(const grouped_product *job, int row) {
    return job->x + min(row, job->rows - 1) * job->x_pitch;
}

INLINE __global const uint *column_of(const grouped_product *job, int column) {
    return job->words + min(column, job->columns - 1) * job->column_words;
}

INLINE __global const uint *panel_of(const grouped_product *job, int first_column) {
    return job->words + first_column * job->column_words;
}

/* Where the group that starts at k ends. */
INLINE int group_end(const grouped_product *job, int k) {
    return k + min(job->group_size, job->depth - k);
}

INLINE long group_index(const grouped_product *job, int group, int column) {
    return (long)group * job->columns + min(column, job->columns - 1);
}

INLINE int zero_point_field(const grouped_product *job, int group, int column) {
    if (!job->zero_points) return FIELD_OF(0);
    return FIELD_OF(job->zero_points[group_index(job, group, column)]);
}

INLINE float scale_of_group(const grouped_product *job, int group, int column) {
    return job->scales ? job->scales[group_index(job, group, column)] : 1.0f;
}

/* The rest are of LANES columns from `column` on. */
INLINE intv zero_point_fields(const grouped_product *job, int group, int column) {
    if (!job->zero_points) return (intv)(FIELD_OF(0));
    __global const char *first = job->zero_points + (long)group * job->columns + column;
    return FIELD_OF(LOAD_CODES(dtype_int8, first, job->columns - column));
}

INLINE floatv scales_of_group(const grouped_product *job, int group, int column) {
    if (!job->scales) return (floatv)(1.0f);
    return read_float(job->scales + (long)group * job->columns + column, job->columns - column);
}

/* Takes the float sums of a run of at most EXACT_RUN values of k within one group. Sums of codes
 * wait in `earlier` until their group ends. */
INLINE void add_run(floatv *totals, intv *earlier, floatv sums, floatv factors, bool in_runs,
                    bool ends_group) {
    if (in_runs) {
        *earlier += CONVERT(int)(sums);
        if (!ends_group) return;
        sums = CONVERT(float)(*earlier);
        *earlier = 0;
    }
    *totals += sums * factors;
}

/* For a row and column of the result that exist. */
INLINE void store_totals(const grouped_product *job, int row, int column, floatv totals,
                         float row_scale, const column_terms *terms) {
    const epilogue *stage = &job->stage;
    const floatv floats = totals * (row_scale * terms->scale) + terms->float_bias;
    STORE_FLOATS(RESULT, stage->result + (long)row * job->columns + column, job->columns - column,
                 ACTIVATE(floats, stage->activation.x, stage->activation.y));
}

INLINE void finish_totals(const grouped_product *job, int row, int column, floatv totals) {
    if (row >= job->rows || column >= job->columns) return;
    const epilogue *stage = &job->stage;
    const column_terms terms = load_column_terms(stage, 0, column, column, job->columns - column);
    row /= X_TERMS;
    store_totals(job, row, column, totals, load_row_terms(stage, row, row).scale, &terms);
}
