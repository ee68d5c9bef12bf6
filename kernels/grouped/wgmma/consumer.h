/* The warpgroups that multiply. Each takes 64 of a tile's columns, and all of its rows. */
#pragma once
#include "grouped/wgmma/results.h"
#include "grouped/wgmma/totals.h"

/* A run is a group, as far as that lies in one ring slot. A step is the chunks that are decoded
 * together, and steps count through a ring slot. */
#define RUN_CHUNKS (SLOT_CHUNKS / SLOT_GROUPS)
#define HAS_SHORT_STEPS (TILE_ROWS > 64 && !(TAKES_TURNS && X_IS_CODES))
#define STEP_CHUNKS (HAS_SHORT_STEPS ? 1 : RUN_CHUNKS < 4 ? RUN_CHUNKS : 4)
#define RUN_STEPS (RUN_CHUNKS / STEP_CHUNKS)
#define STEPS (SLOT_CHUNKS / STEP_CHUNKS)
#define STEP_PRODUCTS (STEP_CHUNKS * X_BYTES)

/* With two sets of sums, one is scaled while the other's products are under way. */
#define MOST_ROWS_IN_TWO_SETS (!X_IS_CODES ? 64 : CONSUMERS == 2 ? 96 : 128)
#define SUM_SETS (SLOT_GROUPS > 1 && !FOLDS_SCALES && TILE_ROWS <= MOST_ROWS_IN_TWO_SETS ? 2 : 1)

/* A ring slot's first step may be loaded while the last one's products end. Smaller tiles are bound
 * by memory, and larger ones gain nothing. With several groups to a ring slot, registers spill. */
#define LOOKS_AHEAD (TILE_ROWS > 64 && TILE_ROWS <= 128 && SLOT_GROUPS == 1 && !SPLIT_K)

/* Left alone, two consumers multiply together and then scale together. With TAKES_TURNS a ring slot
 * is one group, and each starts its products only once the other has all but started its own. */
#define LAST_STEP_IN_TURN (STEPS > 1 ? STEPS - 2 : 0)

INLINE void await_turn(int consumer) {
    if (TAKES_TURNS) bar_sync_handover(consumer);
}

INLINE void pass_turn(int consumer) {
    if (TAKES_TURNS) bar_arrive_handover(consumer ^ 1);
}

typedef struct {
    wgmma_sum sums[SUM_SETS][WGMMA_SUMS];
    float totals[WGMMA_SUMS];
    group_terms terms[SLOT_GROUPS];
    chunk_fields fields[SLOT_CHUNKS];
    uint4 operands[STEP_PRODUCTS];
} progress;

INLINE void scale_run(progress *held, int run) {
    add_group(held->totals, held->sums[run % SUM_SETS], held->terms[run].scales);
}

INLINE void load_step(progress *held, uint ring_slot, lane_offsets own, int step) {
    if (step % RUN_STEPS == 0)
        held->terms[step / RUN_STEPS] = load_group_terms(ring_slot, own, step / RUN_STEPS);
    UNROLLED for (int i = 0; i < STEP_CHUNKS; i++) {
        const int chunk = step * STEP_CHUNKS + i;
        if (chunk % LOADED_CHUNKS == 0)
            load_chunks(held->fields + chunk, ring_slot + own.weights, chunk);
    }
}

INLINE void decode_step(progress *held, int step) {
    UNROLLED for (int i = 0; i < STEP_PRODUCTS; i++) {
        const int product = step * STEP_PRODUCTS + i;
        const uint2 words = words_of_product(held->terms[step / RUN_STEPS].words, product);
        held->operands[i] =
            settled_operand(operand_of(&held->fields[product / X_BYTES], i % X_BYTES, words));
    }
}

/* Waits for a ring slot, and loads its first step. */
INLINE void open_slot(progress *held, ring_place place, lane_offsets own) {
    mbarrier_wait(filled(place), place.lap_parity);
    load_step(held, ring_slot_at(place), own, 0);
}

INLINE void start_step(wgmma_sum *sums, const uint4 operands[STEP_PRODUCTS], uint2 words, ulong x,
                       int step, bool adds) {
#if ZERO_POINT_PRODUCT
    const uint4 zero_points =
        settled_operand(((uint2)(zero_point_operand(words.x), zero_point_operand(words.y))).xyxy);
#endif
    wgmma_fence();
    UNROLLED for (int i = 0; i < STEP_PRODUCTS; i++) {
        const int byte = (step * STEP_PRODUCTS + i) * 32;
        const ulong lines =
            as_ulong(as_uint2(x) + (uint2)((byte / 128 * X_BOX_SIZE + byte % 128) / 16, 0));
        wgmma_from_registers(sums, operands[i], lines, adds || i > 0);
#if ZERO_POINT_PRODUCT
        wgmma_from_registers(sums, zero_points, lines, true);
#endif
    }
}

/* The first step has been loaded. Each of the others is loaded and decoded while the products of
 * those before it are under way. The last run's are still under way when it returns. */
INLINE void multiply_slot(progress *held, uint ring_slot, lane_offsets own, bool continues_group,
                          int consumer) {
    const ulong x = matrix_descriptor(ring_slot, 16);
    UNROLLED for (int step = 0; step < STEPS; step++) {
        const int run = step / RUN_STEPS;
        const bool starts_run = step % RUN_STEPS == 0, ends_run = (step + 1) % RUN_STEPS == 0;
        const uint2 words = held->terms[run].words;
        if (step + 1 < STEPS) load_step(held, ring_slot, own, step + 1);
        if (step > 0 || !LOOKS_AHEAD) decode_step(held, step);
        if (SUM_SETS == 1 && !FOLDS_SCALES && starts_run && run > 0) {
            WGMMA_WAIT(0);
            scale_run(held, run - 1);
        }
        if (step == 0) await_turn(consumer);
        start_step(held->sums[run % SUM_SETS], held->operands, words, x, step,
                   !starts_run || continues_group);
        if (ends_run) wgmma_commit();
        if (step == LAST_STEP_IN_TURN) pass_turn(consumer);
        if (SUM_SETS == 2 && ends_run && run > 0) {
            WGMMA_WAIT(1);
            scale_run(held, run - 1);
        }
    }
}

INLINE void multiply_tile(const grouped_product *job, progress *held, ring_place *place) {
    const lane_offsets own = own_offsets();
    const int group_slots = job->group_size / SLOT_DEPTH;
    const bool sums_run_on = GROUPING == ONE_GROUP || GROUPING == RESCALED;
    const int consumer = shfl_idx(is_second_consumer(), 0);
    int left = loads_in_a_tile(job), in_group = 0;
    float2 last_scales = 0.0f;
    UNROLLED for (int i = 0; i < WGMMA_SUMS; i++)
        held->totals[i] = 0.0f;
    if (sums_run_on) clear_sums(held->sums[0]);
#if GROUPING == RESCALED
    float aside[ASIDE_SIZE];
    units own_units = NO_UNITS;
#endif
    if (LOOKS_AHEAD) {
        open_slot(held, *place, own);
        decode_step(held, 0);
    }
    NOT_UNROLLED do {
        const ring_place now = *place;
        advance(place);
        left--;
        if (SPLIT_K && (left & 1) != consumer) {
            mbarrier_wait(filled(now), now.lap_parity);
            bar_warp_sync();
            if (lane_id() == 0) mbarrier_arrive(emptied(now));
            continue;
        }
        if (!LOOKS_AHEAD) open_slot(held, now, own);
#if GROUPING == RESCALED
        if (in_group == 0)
            change_units(held->sums[0], &own_units, held->terms[0].scales, aside_in(aside));
#endif
        multiply_slot(held, ring_slot_at(now), own,
                      sums_run_on || (GROUPING == OVER_SLOTS && in_group), consumer);
        last_scales = held->terms[SLOT_GROUPS - 1].scales;
        if (LOOKS_AHEAD) open_slot(held, *place, own); /* in vain after a tile's last k */
        WGMMA_WAIT(0);
        if (LOOKS_AHEAD) decode_step(held, 0);
        if (lane_id() == 0) mbarrier_arrive(emptied(now));
        if (++in_group == group_slots || left == 0) in_group = 0;
        if (GROUPING == WITHIN_SLOTS || (GROUPING == OVER_SLOTS && in_group == 0))
            add_group(held->totals, held->sums[(SLOT_GROUPS - 1) % SUM_SETS], last_scales);
    } while (left > 0);
    if (sums_run_on) add_group(held->totals, held->sums[0], last_scales);
#if GROUPING == RESCALED
    if (own_units.any_aside) {
        const float *earlier = aside_in(aside);
        UNROLLED for (int i = 0; i < WGMMA_SUMS; i++)
            held->totals[i] += earlier[i];
    }
#endif
}

INLINE void consume(const grouped_product *job, const division *work, uint shared) {
    const int consumer = shfl_idx(is_second_consumer(), 0);
    ring_place place = {shared, 0, 0};
    progress held;
    griddepcontrol_wait();
    if (consumer == 1) pass_turn(consumer);
    FOR_EACH_TILE (index, work) {
        /* The products hide the wait for these. */
        const tile_terms terms = load_tile_terms(job, whole_tile_at(job, work, index));
        multiply_tile(job, &held, &place);
        finish_tile(&job->stage, held.totals, &terms, &place);
    }
    if (consumer == 0) await_turn(consumer); /* so that no barrier is left half full */
}
