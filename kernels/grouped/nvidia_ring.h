/* The grouped product on mma.sync, for codes or 16-bit floats and groups of GROUP_CHUNKS chunks,
 * where 4 stands for any multiple of 4.
 *
 * Asynchronous copies keep a ring full. From each ring slot a warp takes 32 columns and a span
 * of 128 values of k. DEEP warps may share their columns and split k. Sums of codes must be
 * scaled and added in order, so such warps hand those over after each step, to the items that will
 * finish them.
 *
 * The file that includes this defines SHARED_SIZE, and DECLARE_RING to declare that memory. */
#pragma once
#include "arch/nvidia/dependent_launch.h"
#include "grouped/nvidia_fragments.h"

#define ACROSS (TILE_COLUMNS / 32)
#define DEEP (GROUP / 32 / ACROSS)
#define DOWN (TILE_ROWS / 8)
#define SPAN_GROUPS (4 / GROUP_CHUNKS)

/* In bytes. The padding keeps the lanes in different banks. */
#define WEIGHT_SPAN (SPAN * FIELD_BITS / 8)
#define X_SPAN (SPAN * X_SIZE)
#define WEIGHT_PITCH (DEEP * WEIGHT_SPAN + 16)
#define X_PITCH (DEEP * X_SPAN + 16 * X_SIZE)
#define X_OFFSET (TILE_COLUMNS * WEIGHT_PITCH)
#define RING_SLOT_SIZE (X_OFFSET + TILE_ROWS * X_PITCH)
#define FITTING_RING_SLOTS ((SHARED_SIZE - 2 * HANDOVER_SIZE) / RING_SLOT_SIZE)
#define RING_SLOTS (FITTING_RING_SLOTS < 8 ? FITTING_RING_SLOTS : 8)
#define TOTALS_PITCH (TILE_COLUMNS + 4)
#define TOTALS_SIZE (4 * DEEP * TILE_ROWS * TOTALS_PITCH)

/* Two handovers follow the ring, and take turns. For each group of each warp's span, one has a row
 * of sums for each of the tile's, and then the scales. */
#define HANDS_OVER (X_IS(dtype_int8) && DEEP > 1)
#define HANDED_GROUP ((TILE_ROWS + 1) * TOTALS_PITCH)
#define HANDOVER_SIZE (HANDS_OVER * 4 * DEEP * SPAN_GROUPS * HANDED_GROUP)

INLINE int own_span(void) { return warp_id() / ACROSS; }
INLINE int own_column(void) { return warp_id() % ACROSS * 32; }

/* An item's share of the copies of one operand: the same 16 bytes of each stretch of a line, in
 * every few lines. Stretches are as short as keeps all items busy, so it needs few addresses. */
typedef struct {
    __global const uchar *from;
    long step;       /* to its next line */
    uint to;         /* within a ring slot */
    int lines, left; /* that are left in the matrix, from its own on, and bytes in each */
} copier;

#define AT_LEAST(a, b) ((a) > (b) ? (a) : (b))
#define STRETCH(lines, line_size) \
    (AT_LEAST(16 * GROUP / (lines), 128) < (line_size) ? AT_LEAST(16 * GROUP / (lines), 128) \
                                                       : (line_size))
#define WEIGHT_STRETCH STRETCH(TILE_COLUMNS, DEEP *WEIGHT_SPAN)
#define X_STRETCH STRETCH(TILE_ROWS, DEEP *X_SPAN)

INLINE copier copier_for(__global const void *corner, long pitch, int lines, int stretch, uint to,
                         int shared_pitch) {
    const int chunks = stretch / 16, line = (int)get_local_id(0) / chunks,
              within = (int)get_local_id(0) % chunks * 16;
    const copier own = {(__global const uchar *)corner + line * pitch + within,
                        GROUP / chunks * pitch, to + line * shared_pitch + within, lines - line,
                        (int)pitch - within};
    return own;
}

/* What lies beyond the matrix is left as it is, since it reaches no result. */
INLINE void request_lines(copier *own, uint ring_slot, int lines, int line_size, int stretch,
                          int shared_pitch) {
    __global const uchar *from = own->from;
    UNROLLED for (int line = 0; line < lines; line += GROUP / (stretch / 16), from += own->step) {
        const int left = line < own->lines ? own->left : 0;
        UNROLLED for (int at = 0; at < line_size; at += stretch) {
            if (at < left)
                cp_async_16(ring_slot + own->to + line * shared_pitch + at, from + at, true);
        }
    }
    own->from += line_size;
    own->left -= line_size;
}

/* Finds the scales and zero points of one of the warp's columns. */
typedef struct {
    uint column, reciprocal; /* of the spans in a group */
    int last_group;
} group_finder;

INLINE int group_of(const group_finder *finder, int span, int within) {
    const int group =
        GROUP_CHUNKS < 4 ? span * SPAN_GROUPS + within : quotient_by(span, finder->reciprocal);
    return min(group, finder->last_group);
}

INLINE bool ends_group(const group_finder *finder, int span, int spans) {
    return GROUP_CHUNKS < 4 || span + 1 == spans ||
           group_of(finder, span + 1, 0) != group_of(finder, span, 0);
}

INLINE ulong terms_index(const grouped_product *job, const group_finder *finder, int span,
                         int within) {
    return (ulong)(uint)group_of(finder, span, within) * (uint)job->columns + finder->column;
}

typedef struct {
    copier weights, x;
    group_finder finder;
} loader;

INLINE loader loader_for(const grouped_product *job, tile at) {
    const loader made = {
        copier_for(column_of(job, at.column), 4 * job->column_words,
                   min(job->columns - at.column, TILE_COLUMNS), WEIGHT_STRETCH, 0, WEIGHT_PITCH),
        copier_for(x_row(job, at.row), job->x_pitch * X_SIZE, min(job->rows - at.row, TILE_ROWS),
                   X_STRETCH, X_OFFSET, X_PITCH),
        {min(at.column + own_column() + lane_id(), job->columns - 1),
         0x80000000u / max(job->group_size / SPAN, 1), (job->depth - 1) / job->group_size}};
    return made;
}

INLINE void fill_ring_slot(uint ring_slot, loader *loads, const grouped_product *job, int span) {
    request_lines(&loads->weights, ring_slot, TILE_COLUMNS, DEEP * WEIGHT_SPAN, WEIGHT_STRETCH,
                  WEIGHT_PITCH);
    request_lines(&loads->x, ring_slot, TILE_ROWS, DEEP * X_SPAN, X_STRETCH, X_PITCH);
    cp_async_commit_group();
    const ulong index = terms_index(job, &loads->finder, span, lane_id() % SPAN_GROUPS);
    if (job->scales) prefetch_global_l2(job->scales + index);
    if (job->zero_points) prefetch_global_l2(job->zero_points + index);
}

/* Each lane has one column's. */
typedef struct {
    float scales[SPAN_GROUPS];
    int zero_points[SPAN_GROUPS];
} span_terms;

INLINE span_terms load_span_terms(const grouped_product *job, const group_finder *finder,
                                  int span) {
    span_terms terms;
    UNROLLED for (int i = 0; i < SPAN_GROUPS; i++) {
        const ulong index = terms_index(job, finder, span, i);
        terms.scales[i] = job->scales ? job->scales[index] : 1.0f;
        terms.zero_points[i] = job->zero_points ? job->zero_points[index] : 0;
    }
    return terms;
}

/* Those of the four columns that this lane has sums for. */
INLINE int4 in_own_columns(int value) {
    const int first = lane_id() / 4;
    return (int4)(shfl_idx(value, first), shfl_idx(value, first + 8), shfl_idx(value, first + 16),
                  shfl_idx(value, first + 24));
}

INLINE void load_chunk(uint4 fields[2], uint span, int chunk) {
    if (FIELD_BITS == 8) {
        const uint own = span + lane_id() % 16 * WEIGHT_PITCH + 32 * chunk + lane_id() / 16 * 16;
        UNROLLED for (int i = 0; i < 2; i++)
            fields[i] = ldmatrix_x4(own + 16 * i * WEIGHT_PITCH);
        return;
    }
    const uint4 words = ldmatrix_x4(span + lane_id() * WEIGHT_PITCH + 16 * chunk);
    fields[0] = LOW_NIBBLES((uint4)(words.lo, words.lo >> 4));
    fields[1] = LOW_NIBBLES((uint4)(words.hi, words.hi >> 4));
}

typedef struct {
    sum sums[DOWN][2 + SUMS_X][4];
    float totals[DOWN][2][4];
} progress;

/* Of a lane's nth sum, among rows that are TOTALS_PITCH apart. */
INLINE int place_of_sum(int nth) {
    const int row = nth / 8 * 8 + lane_id() % 4 * 2 + nth % 2;
    return row * TOTALS_PITCH + own_column() + nth / 2 % 4 * 8 + lane_id() / 4;
}

INLINE void hand_over(progress *held, float scale, __local sum *handed) {
    UNROLLED for (int i = 0; i < 8 * DOWN; i++) {
        handed[place_of_sum(i)] = held->sums[i / 8][i / 4 % 2][i % 4];
        held->sums[i / 8][i / 4 % 2][i % 4] = 0;
    }
    handed[TILE_ROWS * TOTALS_PITCH + own_column() + lane_id()] = as_int(scale);
}

/* Sums of codes must be whole groups' before they are scaled. */
INLINE void multiply_span(progress *held, uint ring_slot, const span_terms *terms, bool is_last,
                          uint handover) {
    const uint weights = ring_slot + own_column() * WEIGHT_PITCH + own_span() * WEIGHT_SPAN;
    const uint x = ring_slot + X_OFFSET + lane_id() / 4 * X_PITCH + own_span() * X_SPAN;
    UNROLLED for (int group = 0; group < SPAN_GROUPS; group++) {
        const uint4 zero_points =
            as_uint4(in_own_columns(as_int(spread_zero_point(terms->zero_points[group]))));
        float scales[4];
        if (!HANDS_OVER)
            vstore4(as_float4(in_own_columns(as_int(terms->scales[group]))), 0, scales);
        UNROLLED for (int chunk = group * GROUP_CHUNKS; chunk < (group + 1) * GROUP_CHUNKS;
                      chunk++) {
            uint4 fields[2];
            load_chunk(fields, weights, chunk);
            multiply_chunk(held->sums, fields, zero_points, x + chunk * CHUNK * X_SIZE, X_PITCH);
        }
        if (!is_last) return;
        take_off_zero_points(held->sums, zero_points);
        if (HANDS_OVER) {
            hand_over(held, terms->scales[group],
                      SHARED_AT(sum, handover) + (own_span() * SPAN_GROUPS + group) * HANDED_GROUP);
            continue;
        }
        UNROLLED for (int i = 0; i < 8 * DOWN; i++) {
            sum *own = &held->sums[i / 8][i / 4 % 2][i % 4];
            float *total = &held->totals[i / 8][i / 4 % 2][i % 4];
            const float scale = scales[i / 2 % 4];
            *total =
                X_IS(dtype_int8) ? *total + (float)*own * scale : fma((float)*own, scale, *total);
            *own = 0;
        }
    }
}

INLINE float4 totals_of_row(__local const float *first) {
    float4 totals = *(__local const float4 *)first;
    UNROLLED for (int span = 1; span < DEEP; span++)
        totals += *(__local const float4 *)(first + span * TILE_ROWS * TOTALS_PITCH);
    return totals;
}

INLINE void finish_tile(const grouped_product *job, tile at, const progress *held,
                        __local float *span_totals) {
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int i = 0; i < 8 * DOWN; i++) {
        span_totals[own_span() * TILE_ROWS * TOTALS_PITCH + place_of_sum(i)] =
            held->totals[i / 8][i / 4 % 2][i % 4];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    NOT_UNROLLED for (int own = 4 * get_local_id(0); own < TILE_ROWS / X_TERMS * TILE_COLUMNS;
                      own += 4 * GROUP) {
        const int row = own / TILE_COLUMNS * X_TERMS, column = own % TILE_COLUMNS;
        __local const float *first = span_totals + row * TOTALS_PITCH + column;
        float4 totals = totals_of_row(first);
        if (X_TERMS == 2) totals = JOIN_TERMS(totals, totals_of_row(first + TOTALS_PITCH));
        finish_totals(job, at.row + row, at.column + column, totals);
    }
}

/* An item takes over the sums of four columns, in one row or in several. */
#define TAKEN_ROWS AT_LEAST(TILE_ROWS / 4 / DEEP, 1)

typedef struct {
    int4 sums[TAKEN_ROWS];
    float4 totals[TAKEN_ROWS];
} taken_over;

INLINE int taken_row(int nth) { return (int)get_local_id(0) / (TILE_COLUMNS / 4) + nth * 4 * DEEP; }
INLINE int taken_column(void) { return (int)get_local_id(0) % (TILE_COLUMNS / 4) * 4; }

INLINE void take_over(taken_over *taken, uint handover, const group_finder *finder, int first,
                      int spans) {
    if (taken_row(0) >= TILE_ROWS) return;
    UNROLLED for (int i = 0; i < DEEP * SPAN_GROUPS; i++) {
        const int span = first + i / SPAN_GROUPS;
        __local const int *handed = SHARED_AT(int, handover) + i * HANDED_GROUP + taken_column();
        const float4 scales = *(__local const float4 *)(handed + TILE_ROWS * TOTALS_PITCH);
        const bool is_last = span < spans && ends_group(finder, span, spans);
        UNROLLED for (int nth = 0; nth < TAKEN_ROWS; nth++) {
            taken->sums[nth] += *(__local const int4 *)(handed + taken_row(nth) * TOTALS_PITCH);
            if (!is_last) continue;
            taken->totals[nth] += convert_float4(taken->sums[nth]) * scales;
            taken->sums[nth] = 0;
        }
    }
}

KERNEL run(GROUPED_PRODUCT) {
    uint shared;
    DECLARE_RING(shared, AT_LEAST(RING_SLOTS * RING_SLOT_SIZE + 2 * HANDOVER_SIZE, TOTALS_SIZE));
    const grouped_product job = THIS_GROUPED_PRODUCT;
    const tile at = tile_at(&job, (long)get_group_id(0));
    const int spans = (job.depth + SPAN - 1) / SPAN;
    loader loads = loader_for(&job, at);
    griddepcontrol_wait();
    span_terms upcoming = load_span_terms(&job, &loads.finder, own_span());
    NOT_UNROLLED for (int step = 0; step < RING_SLOTS - 1; step++)
        fill_ring_slot(shared + step * RING_SLOT_SIZE, &loads, &job, step * DEEP + own_span());
    progress held = {0};
    taken_over taken = {0};
    uint handover = shared + RING_SLOTS * RING_SLOT_SIZE;
    const uint both_handovers = 2 * handover + HANDOVER_SIZE;
    uint ring_slot = shared, spare = shared + (RING_SLOTS - 1) * RING_SLOT_SIZE;
    NOT_UNROLLED for (int first = 0; first < spans; first += DEEP) {
        const int span = first + own_span();
        const span_terms terms = upcoming;
        upcoming = load_span_terms(&job, &loads.finder, span + DEEP);
        CP_ASYNC_WAIT_GROUP(RING_SLOTS - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        fill_ring_slot(spare, &loads, &job, span + (RING_SLOTS - 1) * DEEP);
        if (HANDS_OVER && first > 0)
            take_over(&taken, handover, &loads.finder, first - DEEP, spans);
        handover = both_handovers - handover;
        const bool is_last =
            !X_IS(dtype_int8) || HANDS_OVER || ends_group(&loads.finder, span, spans);
        if (span < spans) multiply_span(&held, ring_slot, &terms, is_last, handover);
        spare = ring_slot;
        ring_slot = ring_slot + RING_SLOT_SIZE == shared + RING_SLOTS * RING_SLOT_SIZE
                        ? shared
                        : ring_slot + RING_SLOT_SIZE;
    }
    if (!HANDS_OVER) {
        finish_tile(&job, at, &held, SHARED_AT(float, shared));
        return;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    take_over(&taken, handover, &loads.finder, (spans - 1) / DEEP * DEEP, spans);
    UNROLLED for (int nth = 0; nth < TAKEN_ROWS; nth++) {
        if (taken_row(nth) < TILE_ROWS)
            finish_totals(&job, at.row + taken_row(nth), at.column + taken_column(),
                          taken.totals[nth]);
    }
}
