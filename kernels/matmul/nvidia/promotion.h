/* Float products whose sums do not simply run from zero to the end: see epilogue/scaling.h.
 *
 * A warpgroup waits for its products after every PROMOTES bytes of k, and at the end of a run adds
 * them to its totals. Meanwhile the tile's other warpgroup has the tensor cores.
 *
 * The widest tile has registers for the sums of only half of its columns, so it takes the halves in
 * turn. Each of its runs is one ring slot. */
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

/* Where this lane finds the first run's scales. A part's columns share one. */
typedef struct {
    __global const float *upper, *lower, *columns[PARTS];
} scale_places;

INLINE scale_places places_of(const product *job, tile at, int top) {
    const run_scales a = job->stage.scales.a, b = job->stage.scales.b;
    const long first = (long)at.a_batch * job->rows;
    const int row = top + lane_id() / 4;
    scale_places places = {a.first + (first + row_within(job, at, row)) * a.line_step,
                           a.first + (first + row_within(job, at, row + 8)) * a.line_step};
    UNROLLED for (int part = 0; part < PARTS; part++) {
        const int column = min(at.column + part * PART_COLUMNS, job->columns - 1);
        places.columns[part] =
            b.first + at.b_batch * b.matrix_step + column / b.group_lines * b.line_step;
    }
    return places;
}

/* The upper row's, the lower row's, and each part's. */
INLINE float4 scales_of_run(const product *job, const scale_places *places, int run) {
    const run_scales a = job->stage.scales.a, b = job->stage.scales.b;
    if (!SCALES_RUNS) return 1;
    return (float4)(a.first ? places->upper[run * a.run_step] : 1.0f,
                    a.first ? places->lower[run * a.run_step] : 1.0f,
                    b.first ? places->columns[0][run * b.run_step] : 1.0f,
                    b.first ? places->columns[PARTS - 1][run * b.run_step] : 1.0f);
}

INLINE void multiply_part(int sums[PART_SUMS], uint slot, int top, int part, int first, bool adds) {
    const ulong a = matrix_descriptor(slot + top / 64 * 64 * SLOT_DEPTH, 16);
    const ulong b = matrix_descriptor(slot + A_SIZE + part * PART_COLUMNS * SLOT_DEPTH, B_BOX_SIZE);
    SETTLE_PART(sums);
    wgmma_fence();
    UNROLLED for (int k = first; k < first + PROMOTES; k += 32)
        MULTIPLY_PART(sums, a + k / 16, b + k * B_BYTES_PER_BYTE_OF_K / 16, k > first || adds);
    wgmma_commit();
    WGMMA_WAIT(0);
    SETTLE_PART(sums);
}

INLINE void promote(float totals[SUMS], const int sums[PART_SUMS], int part, float4 scales) {
    const float2 both = scales.lo * (part ? scales.w : scales.z);
    UNROLLED for (int i = 0; i < PART_SUMS; i++) {
        float *total = &totals[part * PART_SUMS + i];
        *total = SCALES_RUNS ? fma(as_float(sums[i]), i / 2 % 2 ? both.y : both.x, *total)
                             : *total + as_float(sums[i]);
    }
}

/* Leaves the last ring slot for the caller to hand back. */
INLINE void run_promoted(int finished[SUMS], const product *job, tile at, int top, uint shared,
                         int steps, uint turn) {
    const bool is_cut = !STARTS || job->stage.scales.interval;
    const int looks = job->stage.scales.interval / (PROMOTES / ELEMENT_SIZE); /* in a run */
    const scale_places places = places_of(job, at, top);
    float totals[SUMS];
    int sums[PART_SUMS], run = 0, look = !is_cut;
    load_initial(totals, job, at, top);
    UNROLLED for (int i = 0; i < PART_SUMS; i++)
        sums[i] = as_int(totals[i]);
    NOT_UNROLLED for (int step = 0; step < steps; step++, turn++) {
        const float4 scales = scales_of_run(job, &places, run);
        const bool is_last = step == steps - 1;
        mbarrier_wait(filled(shared, turn), lap_parity(turn));
        UNROLLED for (int i = 0; i < PARTS * SLOT_DEPTH / PROMOTES; i++) {
            const bool ends_slot = i + 1 == PARTS * SLOT_DEPTH / PROMOTES;
            multiply_part(sums, ring_slot_of(shared, turn), top, i % PARTS, i / PARTS * PROMOTES,
                          look > 0);
            if (ends_slot && !is_last) hand_back(shared, turn);
            if (PARTS > 1 || (is_cut && (++look == looks || (ends_slot && is_last)))) {
                promote(totals, sums, i % PARTS, scales);
                look = 0;
                run += ends_slot;
            }
        }
    }
    UNROLLED for (int i = 0; i < SUMS; i++)
        finished[i] = is_cut ? as_int(totals[i]) : sums[i % PART_SUMS];
}
