/* A whole linear layer for a few rows in one launch, on mma.sync. Groups are whole spans.
 *
 * A work-group holds TILE_ROWS rows of x, up to 4, in shared memory: see nvidia_held_x.h. Its warps
 * then take steps in turn. A step streams one line of 128 bytes from each of TILE_COLUMNS columns,
 * which are 16, straight into registers. It leaves a partial in shared memory for each span, row
 * and column, and at the end these are added in order.
 *
 * Memory is fastest if eight neighbouring lanes read a whole line, but an instruction gives a row
 * of its operand only four. So each half of a line is a row of the weights' operand, and each half
 * of x's stretch is a column of the other. Only the sums of matching halves are kept.
 *
 * With SIGNED_FIELDS, the weights are matmul's, in two's complement. The file that includes this
 * defines DECLARE_HELD to declare the shared memory. csrc/ops/grouped/gemv.c sees that all fits. */
#pragma once
#include "arch/nvidia/dependent_launch.h"
#include "grouped/nvidia_held_x.h"
#include "grouped/nvidia_small_floats.h"

#define LINE 128
#define LINE_SPANS (8 / FIELD_BITS)

/* Sums of codes must be whole groups' before they are scaled. */
#define SCALES_SPANS (!X_IS(dtype_int8) || SPAN_IS_GROUP)

/* A work-group's share of the layer. */
typedef struct {
    int row, column, columns;
    int lines, spans; /* in a column */
    int2 stride;      /* from one of a warp's steps to its next */
    uint reciprocal;  /* of the spans in a group */
    uint x, x_pitch;  /* in shared memory */
    uint partials;    /* likewise: [row][span][column] */
} share;

/* A step is its line, and its first column within the share. */
INLINE int2 nth_step(int nth, int lines, uint reciprocal) {
    const int across = quotient_by(nth, reciprocal);
    return (int2)(nth - across * lines, across * TILE_COLUMNS);
}

INLINE int2 step_after(const share *own, int2 step) {
    step += own->stride;
    return step.x < own->lines ? step : step + (int2)(-own->lines, TILE_COLUMNS);
}

/* Work-groups that read the same weights are neighbours. The host gives the reciprocals of their
 * number, of the lines in a column and of the spans in a group, since divisions take a long time.
 */
INLINE share share_of(const grouped_product *job, int4 reciprocals, int columns, uint shared) {
    const int down = (job->rows - 1) / TILE_ROWS + 1, index = (int)get_group_id(0);
    const int across = quotient_by(index, reciprocals.x);
    const int spans = (job->depth + SPAN - 1) / SPAN, lines = (spans - 1) / LINE_SPANS + 1;
    const uint x = shared + HELD_X_HEAD, x_pitch = lines * LINE * LANE_VECTORS;
    const share own = {(index - across * down) * TILE_ROWS,
                       across * columns,
                       columns,
                       lines,
                       spans,
                       nth_step(GROUP / 32, lines, reciprocals.y),
                       reciprocals.z,
                       x,
                       x_pitch,
                       x + TILE_ROWS * x_pitch};
    return own;
}

/* A lane loads four neighbouring columns, and gets their sums for one row and one half. */
INLINE int own_column(void) { return lane_id() / 8 * 4; }
INLINE int own_half(void) { return lane_id() / 4 % 2; }
INLINE int own_row(void) { return lane_id() % 4; }
INLINE int own_span(int2 step) { return LINE_SPANS == 2 ? 2 * step.x + own_half() : step.x; }

/* Beyond a column's end it repeats the last codes, which meet zeros. */
INLINE __global const uchar *weights_at(const grouped_product *job, int column, int place) {
    const uint pitch = 4 * (uint)job->column_words;
    return (__global const uchar *)job->words + min((uint)place, pitch - 16) +
           (ulong)(uint)min(column, job->columns - 1) * pitch;
}

/* The lanes of a quad take one of their four columns each. */
INLINE ulong group_terms_index(const grouped_product *job, const share *own, int2 step) {
    const int span = min(own_span(step), own->spans - 1);
    const uint group = SPAN_IS_GROUP ? span : quotient_by(span, own->reciprocal);
    const int column = own->column + step.y + own_column() + lane_id() % 4;
    return (ulong)group * (uint)job->columns + (uint)min(column, job->columns - 1);
}

/* With FOLDS_SCALES: the block in which this lane's 16 bytes of a line start. */
INLINE uint own_block(const grouped_product *job, int2 step) {
    const uint k = (step.x * LINE + lane_id() % 8 * 16) * LINE_SPANS;
    return min(k, (uint)job->depth - 1) / BLOCK_SIZE;
}

INLINE __global const float *scale_word(const grouped_product *job, uint block, int column) {
    return job->scales + (ulong)(block / 4) * (uint)job->columns +
           (uint)min(column, job->columns - 1);
}

typedef struct {
    uint4 words[4];
    float scale;
    int zero_point;
    uint scale_words[4], first_scale; /* with FOLDS_SCALES: each column's, and a bit in them */
} loaded_step;

INLINE void load_step(loaded_step *loaded, const grouped_product *job, const share *own,
                      int2 step) {
    if (step.y >= own->columns) return;
    UNROLLED for (int i = 0; i < 4; i++) {
        loaded->words[i] = ld_global_nc(weights_at(job, own->column + step.y + own_column() + i,
                                                   step.x * LINE + lane_id() % 8 * 16));
    }
    if (FOLDS_SCALES) {
        const uint block = own_block(job, step);
        const int column = own->column + step.y + own_column();
        UNROLLED for (int i = 0; i < 4; i++)
            loaded->scale_words[i] = as_uint(*scale_word(job, block, column + i));
        loaded->first_scale = block % 4 * 8;
        return;
    }
    const ulong index = group_terms_index(job, own, step);
    loaded->scale = SCALES_SPANS && job->scales ? job->scales[index] : 1.0f;
    loaded->zero_point = ZERO_POINTS ? job->zero_points[index] : 0;
}

INLINE int4 in_own_columns(int value) {
    const int first = lane_id() / 4 * 4;
    return (int4)(shfl_idx(value, first), shfl_idx(value, first + 1), shfl_idx(value, first + 2),
                  shfl_idx(value, first + 3));
}

/* The two registers of one column that meet the nth 8 bytes of the lane's x. */
#ifdef WEIGHT_TRAITS
INLINE uint2 operand_of(uint4 words, uint scale_bytes, int nth) {
    const uint2 pair = nth / 2 % 2 ? words.hi : words.lo;
    const uint fields = nth % 2 ? pair.y : pair.x;
    const uint scales = scale_pair(scale_bytes, 4 * nth / BLOCK_SIZE);
    return (uint2)(weight_pair(fields, 0, nth >= 4, scales),
                   weight_pair(fields, 1, nth >= 4, scales));
}
#else
INLINE uint2 operand_of(uint4 words, uint zero_point, int nth) {
    if (FIELD_BITS == 4) words = LOW_NIBBLES(nth < LANE_VECTORS ? words : words >> 4);
#if X_IS(dtype_int8)
    const uint2 fields = nth % 2 ? words.hi : words.lo;
    return FIELD_BITS == 4 || SIGNED_FIELDS ? fields : fields ^ 0x80808080u;
#else
    const uint2 pair = nth / 2 % 2 ? words.hi : words.lo;
    const uint fields = nth % 2 ? pair.y : pair.x;
    return (uint2)(less_zero_point(fields, zero_point, 0), less_zero_point(fields, zero_point, 1));
#endif
}
#endif

/* Codes are multiplied with their zero points on, as SUMS_X explains. Those of 4 bits are too. */
#define TAKES_ZERO_POINTS_LATE (X_IS(dtype_int8) && (FIELD_BITS == 4 || ZERO_POINTS))

#if X_IS(dtype_int8)
typedef int4 four_sums;
#define AS_FOUR_SUMS as_int4
#else
typedef float4 four_sums;
#define AS_FOUR_SUMS as_float4
#endif

INLINE four_sums sums_of_step(const loaded_step *loaded, uint own_x) {
#if X_IS(dtype_int8)
    const int own_zero_point = loaded->zero_point + (FIELD_BITS == 4 ? FIELD_OF(0) : 0);
#else
    const int own_zero_point = as_int(spread_zero_point(loaded->zero_point));
#endif
#if FOLDS_SCALES /* which take the place of zero points */
    const int4 zero_points = as_int4(vload4(0, loaded->scale_words) >> loaded->first_scale);
#else
    const int4 zero_points = ZERO_POINTS ? in_own_columns(own_zero_point) : (int4)(own_zero_point);
#endif
    sum sums[3][4] = {0};
    UNROLLED for (int vector = 0; vector < LANE_VECTORS; vector++) {
        const uint4 x = as_uint4(ld_shared_v4(own_x ^ 16 * vector));
        UNROLLED for (int i = 0; i < 4; i++) {
            const int nth = 2 * vector + i / 2, pair = i % 2;
            const uint2 inputs = i / 2 ? x.hi : x.lo;
            const uint2 upper =
                operand_of(loaded->words[2 * pair], pair ? zero_points.z : zero_points.x, nth);
            const uint2 lower =
                operand_of(loaded->words[2 * pair + 1], pair ? zero_points.w : zero_points.y, nth);
            const uint4 weights = (uint4)(upper.x, lower.x, upper.y, lower.y);
            MMA(sums[pair], weights, inputs);
            if (TAKES_ZERO_POINTS_LATE && pair) MMA(sums[2], ONES, inputs);
        }
    }
    four_sums found = own_half() ? (four_sums)(sums[0][1], sums[0][3], sums[1][1], sums[1][3])
                                 : (four_sums)(sums[0][0], sums[0][2], sums[1][0], sums[1][2]);
#if TAKES_ZERO_POINTS_LATE
    found -= zero_points * (own_half() ? sums[2][1] : sums[2][0]);
#endif
    if (LINE_SPANS == 2) return found;
    const uint4 bits = as_uint4(found);
    return found + AS_FOUR_SUMS((uint4)(shfl_bfly(bits.x, 4), shfl_bfly(bits.y, 4),
                                        shfl_bfly(bits.z, 4), shfl_bfly(bits.w, 4)));
}

INLINE uint partial_at(const share *own, int row, int span, int column) {
    return own->partials + 4 * ((row * own->spans + span) * own->columns + column);
}

INLINE void multiply_step(const loaded_step *loaded, const share *own, int2 step) {
    const uint own_x = own->x + lane_id() / 8 % TILE_ROWS * own->x_pitch +
                       held_place(lane_id() % 8 * LANE_VECTORS);
    const four_sums sums = sums_of_step(loaded, own_x + step.x * LINE * LANE_VECTORS);
    int4 partials = as_int4(sums);
    if (SCALES_SPANS && !FOLDS_SCALES)
        partials = as_int4(convert_float4(sums) * as_float4(in_own_columns(as_int(loaded->scale))));
    const int span = own_span(step);
    if (own_row() < TILE_ROWS && (LINE_SPANS == 2 ? span < own->spans : !own_half()))
        *SHARED_AT(int4, partial_at(own, own_row(), span, step.y + own_column())) = partials;
}

/* Multiplies a step while the next one loads, and returns the next. A wait for one step's loads is
 * a wait for all that are under way, since ptxas counts them together. So the next step's must not
 * start sooner, and `zero`, which the compiler does not know, makes them depend on this one's. */
INLINE int2 take_step(const grouped_product *job, const share *own, int2 step,
                      const loaded_step *loaded, loaded_step *upcoming, uint zero) {
    const int2 next = step_after(own, step) | (int2)(0, loaded->words[3].w & zero);
    load_step(upcoming, job, own, next);
    multiply_step(loaded, own, step);
    return next;
}

/* Of two columns, in a row of x. */
INLINE float2 totals_at(const grouped_product *job, const share *own, int row, int column) {
    float2 totals = 0.0f;
    if (SCALES_SPANS) {
        PARTLY_UNROLLED for (int span = 0; span < own->spans; span++) {
            totals += *SHARED_AT(float2, partial_at(own, row, span, column));
        }
        return totals;
    }
    NOT_UNROLLED for (int group = 0, span = 0; span < own->spans; group++) {
        const float2 scales = scales_of_group(job, group, own->column + column);
        const int end = min(span + job->group_size / SPAN, own->spans);
        int2 sums = 0;
        PARTLY_UNROLLED for (; span < end; span++) {
            sums += *SHARED_AT(int2, partial_at(own, row, span, column));
        }
        totals += convert_float2(sums) * scales;
    }
    return totals;
}

/* An item finishes two columns of one row. */
INLINE int finished_column(void) { return (int)get_local_id(0) / TEAMS * 2; }

INLINE void prefetch_column(parameter values, int column) {
    if (values.step) prefetch_global_l2(values.buffer + values.place + 4L * column);
}

INLINE void finish_share(const grouped_product *job, const share *own, uint shared,
                         const column_terms *terms) {
    const int row = (int)get_local_id(0) % TEAMS * X_TERMS;
    const int column = own->column + finished_column();
    barrier(CLK_LOCAL_MEM_FENCE);
    if (finished_column() >= own->columns || column >= job->columns || own->row + row >= job->rows)
        return;
    float2 totals = totals_at(job, own, row, finished_column());
    if (X_TERMS == 2) totals = JOIN_TERMS(totals, totals_at(job, own, row + 1, finished_column()));
    store_totals(job, (own->row + row) / X_TERMS, column, totals, held_row_scale(shared, row),
                 terms);
}

/* The last of the `reciprocals` is 0. */
KERNEL run(GROUPED_PRODUCT, INPUT(float, smoothing), int4 reciprocals, long share_columns) {
    uint shared;
    DECLARE_HELD(shared);
    const grouped_product job = THIS_GROUPED_PRODUCT;
    const share own = share_of(&job, reciprocals, (int)share_columns, shared);
    int2 step = nth_step(warp_id(), own.lines, reciprocals.y);
    /* Not the weights: prefetching even a step of them makes a whole model slower. */
    prefetch_divisors(&job, TENSOR(smoothing));
    const int column = min(own.column + min(finished_column(), own.columns), job.columns - 1);
    prefetch_column(job.stage.scale, column);
    prefetch_column(job.stage.float_bias, column);
    griddepcontrol_wait();
    griddepcontrol_launch_dependents();

    loaded_step even, odd;
    hold_x(&job, TENSOR(smoothing), own.row, shared, own.x_pitch);
    load_step(&even, &job, &own, step);
    if (!CONVERTS_X) CP_ASYNC_WAIT_GROUP(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    const column_terms terms =
        load_column_terms(&job.stage, 0, column, column, job.columns - column);
    NOT_UNROLLED while (step.y < own.columns) {
        step = take_step(&job, &own, step, &even, &odd, reciprocals.w);
        if (step.y >= own.columns) break;
        step = take_step(&job, &own, step, &odd, &even, reciprocals.w);
    }
    finish_share(&job, &own, shared, &terms);
}
