/* The way of a tile's results: the consumers finish them into a ring slot and go on to the next
 * tile, and a warp of the producer sends them to global memory. */
#pragma once
#include "grouped/wgmma/weights.h"

/* The lanes of a warp hold the rows' scales between them. */
#define LANE_ROWS ((RESULT_ROWS + 31) / 32)

typedef struct {
    column_terms columns;
    float row_scales[LANE_ROWS];
} tile_terms;

INLINE tile_terms load_tile_terms(const grouped_product *job, tile at) {
    const int column = min(at.column + (first_column() & ~1), job->columns - 1);
    tile_terms terms;
    terms.columns = load_column_terms(&job->stage, 0, column, column, job->columns - column);
    UNROLLED for (int i = 0; i < LANE_ROWS; i++) {
        const int row = min(at.row / X_TERMS + 32 * i + lane_id(), job->rows / X_TERMS - 1);
        terms.row_scales[i] = load_row_terms(&job->stage, row, row).scale;
    }
    return terms;
}

/* Of every 8 rows of x a lane has two neighbours, and `i` counts through them. */
INLINE float2 totals_in_row(const float totals[WGMMA_SUMS], int i) {
    const float *first = totals + i / 2 * 4 + i % 2;
    float2 pair = (float2)(first[0], first[2]);
    if (X_TERMS == 2) pair = JOIN_TERMS(pair, (float2)(first[1], first[3]));
    return pair;
}

INLINE float2 in_lane_order(float2 pair) {
    return (float2)(takes_odd_first() ? pair.y : pair.x, takes_odd_first() ? pair.x : pair.y);
}

/* In the order of the columns. */
INLINE void stash_results(uint address, float2 floats) {
    if (RESULT_BYTES == 4) {
        const int2 bits = as_int2(in_lane_order(floats));
        st_shared_v2(address, bits.x, bits.y);
        return;
    }
    const union {
        results pair;
        uint bits;
    } both = {NARROW(RESULT)(floats)};
    st_shared_b32(address, prmt(both.bits, 0, takes_odd_first() ? 0x1032 : 0x3210));
}

INLINE void finish_into(uint ring_slot, const epilogue *stage, const float totals[WGMMA_SUMS],
                        const tile_terms *terms) {
    const uint top = lane_id() % 4 * 2 / X_TERMS, byte = (first_column() & ~1) * RESULT_BYTES;
    const uint box = ring_slot + byte / 128 % TURN_BOXES * RESULT_BOX_SIZE;
    const float2 scales = in_lane_order(terms->columns.scale),
                 biases = in_lane_order(terms->columns.float_bias);
    UNROLLED for (int i = 0; i < TILE_ROWS / 4; i += X_TERMS) {
        const uint row = (i / 2 * 8 + i % 2) / X_TERMS;
        const float row_scale =
            as_float(shfl_idx(as_int(terms->row_scales[row / 32]), row % 32 + top));
        const float2 floats = totals_in_row(totals, i) * (row_scale * scales) + biases;
        stash_results(box + swizzled((row % 8 + top) * 128 + byte % 128, 128) + row / 8 * 1024,
                      ACTIVATE(floats, stage->activation.x, stage->activation.y));
    }
}

/* The second consumer hands its totals to the first, by way of the room for x. */
INLINE void join_split_k(float totals[WGMMA_SUMS], uint ring_slot) {
    __local float4 *own = SHARED_AT(float4, ring_slot) + get_local_id(0) % 128;
    if (is_second_consumer()) {
        UNROLLED for (int i = 0; i < WGMMA_SUMS / 4; i++)
            own[128 * i] = vload4(i, totals);
    }
    bar_sync_two_warpgroups();
    if (is_second_consumer()) return;
    UNROLLED for (int i = 0; i < WGMMA_SUMS / 4; i++)
        vstore4(vload4(i, totals) + own[128 * i], i, totals);
    bar_sync_warpgroup();
}

INLINE void finish_tile(const epilogue *stage, float totals[WGMMA_SUMS], const tile_terms *terms,
                        ring_place *place) {
    const int own_turn = RESULT_TURNS == 1 ? 0 : first_column() / 64;
    uint ring_slot = 0;
    ring_place ahead = *place;
    UNROLLED for (int turn = 0; turn < RESULT_TURNS; turn++, advance(&ahead)) {
        mbarrier_wait(filled(ahead), ahead.lap_parity);
        if (turn == own_turn) ring_slot = ring_slot_at(ahead);
    }
    if (SPLIT_K) join_split_k(totals, ring_slot);
    if (!SPLIT_K || !is_second_consumer()) finish_into(ring_slot, stage, totals, terms);
    fence_proxy_async();
    bar_warp_sync();
    UNROLLED for (int turn = 0; turn < RESULT_TURNS; turn++, advance(place)) {
        if (lane_id() == 0) mbarrier_arrive(has_results(*place));
    }
}

#define BOX_COLUMNS (128 / RESULT_BYTES)

/* For rows that TMA cannot reach. */
INLINE void copy_box(const grouped_product *job, uint box, int top, int left) {
    const int rows = min(job->rows / X_TERMS - top, RESULT_ROWS);
    NOT_UNROLLED for (int column = lane_id(); column < min(job->columns - left, BOX_COLUMNS);
                      column += 32) {
        __global STORED(RESULT) *to = job->stage.result + (long)top * job->columns + left + column;
        _Pragma("unroll 8") for (int row = 0; row < rows; row++) {
            const uint from = box + swizzled(row * 128 + column * RESULT_BYTES, 128);
            const union {
                uint bits;
                STORED(RESULT) value;
            } one = {RESULT_BYTES == 2 ? ld_shared_u16(from) : ld_shared_u32(from)};
            to[(long)row * job->columns] = one.value;
        }
    }
}

INLINE void store_tiles(const grouped_product *job, const division *work, uint shared,
                        __global uchar *map, uint draft) {
    const long pitch = (long)job->columns * RESULT_BYTES;
    const bool by_tma = ((size_t)job->stage.result | pitch) % 16 == 0 && pitch <= INT_MAX;
    if (by_tma) {
        draft_tensor_map(draft, (__global const uchar *)job->stage.result,
                         (int3)((int)pitch, job->rows / X_TERMS, 1), RESULT_ROWS);
    }
    griddepcontrol_wait();
    if (by_tma) publish_tensor_map(map, draft);
    ring_place place = {shared, 0, 0};
    uint parities = 0; /* of each ring slot's `has_results` */
    FOR_EACH_TILE (index, work) {
        const tile at = whole_tile_at(job, work, index);
        place.index = (place.index + loads_in_a_tile(job)) % RING_SLOTS;
        NOT_UNROLLED for (int turn = 0; turn < RESULT_TURNS; turn++, advance(&place)) {
            mbarrier_wait(has_results(place), parities >> place.index & 1);
            parities ^= 1u << place.index;
            NOT_UNROLLED for (int i = 0; i < TURN_BOXES; i++) {
                const uint box = ring_slot_at(place) + i * RESULT_BOX_SIZE;
                const int top = at.row / X_TERMS,
                          left = at.column + (turn * TURN_BOXES + i) * BOX_COLUMNS;
                if (!by_tma) copy_box(job, box, top, left);
                if (by_tma && lane_id() == 0 && left < job->columns)
                    tma_store(map, (int3)(left * RESULT_BYTES, top, 0), box);
            }
            tma_stores_wait_read();
            bar_warp_sync();
            if (lane_id() < 4 * CONSUMERS) mbarrier_arrive(emptied(place));
        }
    }
}
