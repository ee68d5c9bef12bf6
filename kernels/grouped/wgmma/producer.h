/* The warpgroup that fills the ring. One warp loads x and one the weights, by TMA. The scales and
 * zero points may start anywhere, which TMA does not allow, so a third warp copies those. The
 * fourth stores the results. */
#pragma once
#include "arch/nvidia/ampere.h"
#include "grouped/wgmma/results.h"

/* One from each warp that loads, and one for each lane's asynchronous copies. */
#define PRODUCER_ARRIVALS (3 + 32)

/* If x has fewer rows than a tile, the rest of its boxes keep what they held, and reach no result.
 */
INLINE void load_boxes(const grouped_product *job, const division *work, uint shared,
                       __global uchar *map, uint draft, bool loads_x) {
    const int3 extent = loads_x ? (int3)((int)job->x_pitch * X_BYTES, job->rows, 1)
                                : (int3)((int)job->column_words * 4, job->columns, 1);
    const int lines = loads_x ? min(job->rows, TILE_ROWS) : TILE_COLUMNS,
              width = loads_x ? 128 : WEIGHT_LINE;
    const int boxes = loads_x ? X_BOXES : WEIGHT_BOXES;
    draft_tensor_map(draft,
                     loads_x ? (__global const uchar *)job->x : (__global const uchar *)job->words,
                     extent, lines);
    if (width == 64) halve_boxes(draft);
    tile at = whole_tile_at(job, work, (uint)get_group_id(0));
    await_weights_and_maps(work);
    publish_tensor_map(map, draft);
    prefetch_tensor_map(map);
    if (loads_x) griddepcontrol_wait();
    if (!elect_sync()) return;
    ring_place place = {shared, 0, 0};
    FOR_EACH_TILE (index, work) {
        if (index != get_group_id(0)) at = whole_tile_at(job, work, index);
        int3 corner = (int3)(0, loads_x ? at.row : at.column, 0);
        NOT_UNROLLED for (int left = loads_in_a_tile(job); left > -RESULT_TURNS;
                          left--, advance(&place)) {
            const uint first = ring_slot_at(place) + (loads_x ? 0 : SLOT_WEIGHTS);
            mbarrier_wait(emptied(place), place.lap_parity ^ 1);
            mbarrier_expect_tx(filled(place), left > 0 ? boxes * lines * width : 0);
            UNROLLED for (int box = 0; box < boxes; box++, corner.x += width) {
                if (left > 0)
                    tma_load(first + box * (loads_x ? X_BOX_SIZE : WEIGHT_BOX_SIZE), map, corner,
                             filled(place));
            }
        }
    }
}

/* A lane copies the terms of four columns. Beyond the last group x is zeros, and beyond the last
 * column nothing is stored, so zeros will do there. `count` columns are left from `index` on. */
INLINE void copy_terms(const grouped_product *job, uint terms, long index, int count,
                       bool is_aligned) {
    const uint scales = terms + 16 * lane_id(), zero_points = terms + SCALES_SIZE + 4 * lane_id();
    __global const uchar *from = (__global const uchar *)(job->scales + index);
    if (is_aligned) {
        if (job->scales) cp_async_16(scales, from, count > 0);
        if (ZERO_POINTS)
            cp_async_4(zero_points, (__global const uchar *)job->zero_points + index, count > 0);
        return;
    }
    uint bytes = 0;
    UNROLLED for (int i = 0; i < 4; i++) {
        if (job->scales) cp_async_4(scales + 4 * i, from + 4 * i, i < count);
        if (ZERO_POINTS && i < count) bytes |= (uint)(uchar)job->zero_points[index + i] << 8 * i;
    }
    if (ZERO_POINTS) st_shared_b32(zero_points, bytes);
}

/* With small tiles, the consumers would wait for a longer loop than this. */
INLINE void load_terms(const grouped_product *job, const division *work, uint shared,
                       bool is_aligned) {
    const int group_slots = TERMS_WITHIN_SLOTS ? 1 : job->group_size / SLOT_DEPTH;
    const long end = ((job->depth - 1) / job->group_size + 1) * (long)job->columns;
    ring_place place = {shared, 0, 0};
    FOR_EACH_TILE (index, work) {
        const int column = whole_tile_at(job, work, index).column + 4 * lane_id();
        long first = column;
        int in_group = 0;
        await_weights_and_maps(work);
        NOT_UNROLLED for (int left = loads_in_a_tile(job); left > -RESULT_TURNS;
                          left--, advance(&place)) {
            mbarrier_wait(emptied(place), place.lap_parity ^ 1);
            if (left > 0 && 4 * lane_id() < TILE_COLUMNS) {
                long own = first;
                _Pragma("unroll 2") for (int i = 0; i < SLOT_GROUPS; i++, own += job->columns) {
                    const uint terms = ring_slot_at(place) + SLOT_TERMS + i * TERMS_SIZE;
                    if (!job->scales) SHARED_AT(float4, terms)[lane_id()] = 1.0f;
                    copy_terms(job, terms, own, own < end ? job->columns - column : 0, is_aligned);
                }
            }
            cp_async_mbarrier_arrive(filled(place));
            bar_warp_sync();
            if (lane_id() == 0) mbarrier_arrive(filled(place));
            if ((GROUPING != ONE_GROUP || FOLDS_SCALES) && ++in_group == group_slots) {
                first += SLOT_GROUPS * (long)job->columns;
                in_group = 0;
            }
        }
    }
    cp_async_wait_all();
}

/* `maps` is room for three, of the work-group's own. Each branch has constants to work with. */
INLINE void produce(const grouped_product *job, const division *work, uint shared,
                    __global uchar *maps) {
    const int warp = shfl_idx(warp_id(), 0);
    const uint draft = shared + MAP_DRAFTS + 128 * warp;
    __global uchar *map = maps + 128 * warp;
    if (warp == 0) {
        load_boxes(job, work, shared, map, draft, true);
    } else if (warp == 1) {
        load_boxes(job, work, shared, map, draft, false);
    } else if (warp == 2) {
        store_tiles(job, work, shared, map, draft);
    } else if (((size_t)job->scales / 4 | (size_t)job->zero_points | job->columns) % 4 == 0) {
        load_terms(job, work, shared, true);
    } else {
        load_terms(job, work, shared, false);
    }
}
