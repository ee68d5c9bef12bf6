/* Float products whose sums do not simply run from zero to the end: see epilogue/scaling.h.
 *
 * A warpgroup waits for its products after every PROMOTES bytes of k, and at the end of a run adds
 * them to its totals. Meanwhile the tile's other warpgroup has the tensor cores.
 *
 * The widest tile has registers for the sums of only half of its columns, so it takes the halves in
 * turn. Each of its runs is one ring slot. With such runs a narrow tile ALTERNATES between two sets
 * of sums, and promotes one while the tensor cores fill the other. */
#pragma once
#include "matmul/nvidia/ring.h"

#if TILE_COLUMNS == 256
#define PARTS 2
#define MULTIPLY_PART wgmma_n128
#define SETTLE_PART wgmma_settle_n128
#else
#define PARTS 1
#define MULTIPLY_PART wgmma
#define SETTLE_PART wgmma_settle
#endif
#define PART_SUMS (SUMS / PARTS)
#define PART_COLUMNS (TILE_COLUMNS / PARTS)

INLINE void load_initial(float totals[SUMS], const product *job, tile at, int top) {
    UNROLLED for (int i = 0; i < SUMS; i++) {
        const int row = top + lane_id() / 4 + i / 2 % 2 * 8;
        const int column = i / 4 * 8 + lane_id() % 4 * 2 + i % 2;
        const bool exists = STARTS && at.row + row < job->rows && at.column + column < job->columns;
        totals[i] = exists ? job->stage.scales.initial[result_index(job, at, row, column)] : 0.0f;
    }
}

/* SCALES_RUNS is 0 or one of these: a part's columns share b's scale, or each has its own. */
#define BY_PART 1
#define BY_COLUMN 2
#define COLUMN_SCALES (SCALES_RUNS == BY_COLUMN ? SUMS / 2 : PARTS)

#define ALTERNATES (RUN_IS_SLOT && TILE_COLUMNS <= (SCALES_RUNS == BY_COLUMN ? 64 : 128))

/* Where this lane finds the first run's scales. */
typedef struct {
    __global const float *upper, *lower, *columns[PARTS];
    int columns_left;
} scale_places;

INLINE scale_places places_of(const product *job, tile at, int top) {
    const run_scales a = job->stage.scales.a, b = job->stage.scales.b;
    const long first = (long)at.a_batch * job->rows;
    const int row = top + lane_id() / 4;
    const int own_column = at.column + (SCALES_RUNS == BY_COLUMN ? lane_id() % 4 * 2 : 0);
    scale_places places = {a.first + (first + row_within(job, at, row)) * a.line_step,
                           a.first + (first + row_within(job, at, row + 8)) * a.line_step};
    UNROLLED for (int part = 0; part < PARTS; part++) {
        const int column = min(own_column + part * PART_COLUMNS, job->columns - 1);
        places.columns[part] =
            b.first + at.b_batch * b.matrix_step + column / b.group_lines * b.line_step;
    }
    places.columns_left = job->columns - own_column;
    return places;
}

typedef struct {
    float upper, lower, columns[COLUMN_SCALES];
} lane_scales;

INLINE lane_scales scales_of_run(const product *job, const scale_places *places, int run) {
    const run_scales a = job->stage.scales.a, b = job->stage.scales.b;
    lane_scales found = {SCALES_RUNS && a.first ? places->upper[run * a.run_step] : 1.0f,
                         SCALES_RUNS && a.first ? places->lower[run * a.run_step] : 1.0f};
    UNROLLED for (int i = 0; i < COLUMN_SCALES; i++) {
        const int column = SCALES_RUNS == BY_COLUMN ? i / 2 * 8 + i % 2 : 0;
        const bool exists =
            SCALES_RUNS == BY_COLUMN ? column < places->columns_left : SCALES_RUNS && b.first;
        found.columns[i] = exists ? places->columns[i % PARTS][run * b.run_step + column] : 1.0f;
    }
    return found;
}

INLINE void start_part(int sums[PART_SUMS], uint slot, int top, int part, int first, bool adds) {
    const ulong a = matrix_descriptor(slot + top / 64 * 64 * SLOT_DEPTH, 16);
    const ulong b = matrix_descriptor(slot + A_SIZE + part * PART_COLUMNS * SLOT_DEPTH, B_BOX_SIZE);
    SETTLE_PART(sums);
    wgmma_fence();
    UNROLLED for (int k = first; k < first + PROMOTES; k += 32)
        MULTIPLY_PART(sums, a + k / 16, b + k * B_BYTES_PER_BYTE_OF_K / 16, k > first || adds);
    wgmma_commit();
}

INLINE void promote(float totals[SUMS], const int sums[PART_SUMS], int part, lane_scales scales) {
    UNROLLED for (int i = 0; i < PART_SUMS; i++) {
        const float both = (i / 2 % 2 ? scales.lower : scales.upper) *
                           scales.columns[SCALES_RUNS == BY_COLUMN ? i / 4 * 2 + i % 2 : part];
        float *total = &totals[part * PART_SUMS + i];
        *total = SCALES_RUNS ? fma(as_float(sums[i]), both, *total) : *total + as_float(sums[i]);
    }
}

#if ALTERNATES
INLINE void start_run(int sums[SUMS], uint shared, int top, uint turn) {
    mbarrier_wait(filled(shared, turn), lap_parity(turn));
    start_part(sums, ring_slot_of(shared, turn), top, 0, 0, false);
}

INLINE void end_run(float totals[SUMS], int sums[SUMS], lane_scales scales) {
    wgmma_settle(sums);
    promote(totals, sums, 0, scales);
}

/* Starts the next run in `following`, and meanwhile promotes this one. */
INLINE void pass_on(float totals[SUMS], int sums[SUMS], int following[SUMS], lane_scales scales,
                    uint shared, int top, uint turn) {
    start_run(following, shared, top, turn + 1);
    WGMMA_WAIT(1);
    hand_back(shared, turn);
    end_run(totals, sums, scales);
}

/* Leaves the last ring slot for the caller to hand back. */
INLINE void run_promoted(int finished[SUMS], const product *job, tile at, int top, uint shared,
                         int steps, uint turn) {
    const scale_places places = places_of(job, at, top);
    float totals[SUMS];
    int even[SUMS], odd[SUMS], run = 0;
    load_initial(totals, job, at, top);
    start_run(even, shared, top, turn);
    NOT_UNROLLED for (; run + 2 < steps; run += 2) {
        pass_on(totals, even, odd, scales_of_run(job, &places, run), shared, top, turn + run);
        pass_on(totals, odd, even, scales_of_run(job, &places, run + 1), shared, top,
                turn + run + 1);
    }
    const lane_scales last_scales = scales_of_run(job, &places, steps - 1);
    if (run + 1 < steps) {
        pass_on(totals, even, odd, scales_of_run(job, &places, run), shared, top, turn + run);
        WGMMA_WAIT(0);
        end_run(totals, odd, last_scales);
    } else {
        WGMMA_WAIT(0);
        end_run(totals, even, last_scales);
    }
    UNROLLED for (int i = 0; i < SUMS; i++)
        finished[i] = as_int(totals[i]);
}
#else
INLINE void run_promoted(int finished[SUMS], const product *job, tile at, int top, uint shared,
                         int steps, uint turn) {
    const bool is_cut = !STARTS || job->stage.scales.interval;
    const int looks = job->stage.scales.interval / (PROMOTES / ELEMENT_SIZE); /* in a run */
    const int runs = SCALES_RUNS ? divide_up(job->depth, job->stage.scales.interval) : 0;
    const scale_places places = places_of(job, at, top);
    float totals[SUMS];
    int sums[PART_SUMS], run = 0, look = !is_cut;
    load_initial(totals, job, at, top);
    UNROLLED for (int i = 0; i < PART_SUMS; i++)
        sums[i] = as_int(totals[i]);
    NOT_UNROLLED for (int step = 0; step < steps; step++, turn++) {
        lane_scales scales = scales_of_run(job, &places, run);
        const bool is_last = step == steps - 1;
        mbarrier_wait(filled(shared, turn), lap_parity(turn));
        UNROLLED for (int i = 0; i < PARTS * SLOT_DEPTH / PROMOTES; i++) {
            const bool ends_slot = i + 1 == PARTS * SLOT_DEPTH / PROMOTES;
            const bool is_within = !SCALES_RUNS || PROMOTES == SLOT_DEPTH || run < runs;
            if (PARTS == 1 && i > 0 && is_within) scales = scales_of_run(job, &places, run);
            start_part(sums, ring_slot_of(shared, turn), top, i % PARTS, i / PARTS * PROMOTES,
                       look > 0);
            WGMMA_WAIT(0);
            SETTLE_PART(sums);
            if (ends_slot && !is_last) hand_back(shared, turn);
            if (PARTS > 1 || (is_cut && (++look == looks || (ends_slot && is_last)))) {
                if (is_within) promote(totals, sums, i % PARTS, scales);
                look = 0;
                run += PARTS == 1 || ends_slot;
            }
        }
    }
    UNROLLED for (int i = 0; i < SUMS; i++)
        finished[i] = is_cut ? as_int(totals[i]) : sums[i % PART_SUMS];
}
#endif
