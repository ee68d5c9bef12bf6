/* The warpgroup that fills the ring. One warp loads x and one the weights, by TMA. The scales and
 * zero points may start anywhere, which TMA does not allow, so a third warp copies those. The
 * fourth stores the results. */
#pragma once
#include "arch/nvidia/ampere.h"
#include "grouped/wgmma/results.h"

/* One from each warp that loads, and one for each lane's asynchronous copies. */
#define PRODUCER_ARRIVALS (3 + 32)

INLINE void load_boxes(const grouped_product *job, int tiles, uint shared, __global uchar *map,
                       uint draft) {
    const bool loads_x = warp_id() == 0;
    const int3 extent = loads_x ? (int3)((int)job->x_pitch * X_BYTES, job->rows, 1)
                                : (int3)((int)job->column_words * 4, job->columns, 1);
    const int lines = loads_x ? TILE_ROWS : TILE_COLUMNS, width = loads_x ? 128 : WEIGHT_LINE;
    const int boxes = loads_x ? X_BOXES : WEIGHT_BOXES;
    draft_tensor_map(draft,
                     loads_x ? (__global const uchar *)job->x : (__global const uchar *)job->words,
                     extent, lines);
    if (width == 64) halve_boxes(draft);
    tile at = tile_at(job, (uint)get_group_id(0));
    griddepcontrol_wait();
    publish_tensor_map(map, draft);
    if (lane_id() != 0) return;
    ring_place place = {shared, 0, 0};
    FOR_EACH_TILE (index, tiles) {
        if (index != get_group_id(0)) at = tile_at(job, index);
        int3 corner = (int3)(0, loads_x ? at.row : at.column, 0);
        NOT_UNROLLED for (int left = loads_in_a_tile(job); left > -RESULT_TURNS;
                          left--, advance(&place)) {
            const int wanted = left > 0 ? boxes : 0;
            const uint first = ring_slot_at(place) + (loads_x ? 0 : SLOT_WEIGHTS);
            mbarrier_wait(emptied(place), place.lap_parity ^ 1);
            mbarrier_expect_tx(filled(place), wanted * lines * width);
            NOT_UNROLLED for (int box = 0; box < wanted; box++, corner.x += width)
                tma_load(first + box * lines * width, map, corner, filled(place));
        }
    }
}

/* Of four columns from `column` on. Beyond the last group x is zeros, and beyond the last column
 * nothing is stored, so any finite terms will do there. */
INLINE void copy_terms(const grouped_product *job, uint to, int group, int column) {
    const uint scales = to + 16 * lane_id(), zero_points = to + SCALES_SIZE + 4 * lane_id();
    const bool is_aligned =
        ((size_t)job->scales / 4 | (size_t)job->zero_points | job->columns) % 4 == 0;
    const long first = group_index(job, group, column);
    if (!job->scales) *SHARED_AT(float4, scales) = 1.0f;
    if (is_aligned) {
        const long index = first & ~3l;
        if (job->scales) cp_async_16(scales, (__global const uchar *)(job->scales + index), true);
        if (ZERO_POINTS)
            cp_async_4(zero_points, (__global const uchar *)job->zero_points + index, true);
        return;
    }
    uint bytes = 0;
    UNROLLED for (int i = 0; i < 4; i++) {
        const long index = group_index(job, group, column + i);
        if (job->scales)
            cp_async_4(scales + 4 * i, (__global const uchar *)(job->scales + index), true);
        if (ZERO_POINTS) bytes |= (uint)(uchar)job->zero_points[index] << 8 * i;
    }
    if (ZERO_POINTS) st_shared_b32(zero_points, bytes);
}

INLINE void load_terms(const grouped_product *job, int tiles, uint shared) {
    const int group_size = GROUPING == WITHIN_SLOTS ? GROUP_CHUNKS * CHUNK : job->group_size;
    const int last_group = GROUPING == ONE_GROUP ? 0 : (job->depth - 1) / group_size;
    const int loads = loads_in_a_tile(job);
    ring_place place = {shared, 0, 0};
    FOR_EACH_TILE (index, tiles) {
        const int column = tile_at(job, index).column + 4 * lane_id();
        griddepcontrol_wait();
        NOT_UNROLLED for (int turn = 0; turn < loads + RESULT_TURNS; turn++, advance(&place)) {
            const int first = GROUPING == ONE_GROUP ? 0 : turn * SLOT_DEPTH / group_size;
            const int groups = turn < loads && 4 * lane_id() < TILE_COLUMNS ? SLOT_GROUPS : 0;
            mbarrier_wait(emptied(place), place.lap_parity ^ 1);
            NOT_UNROLLED for (int i = 0; i < groups; i++) {
                copy_terms(job, ring_slot_at(place) + SLOT_TERMS + i * TERMS_SIZE,
                           min(first + i, last_group), column);
            }
            cp_async_mbarrier_arrive(filled(place));
            bar_warp_sync();
            if (lane_id() == 0) mbarrier_arrive(filled(place));
        }
    }
    cp_async_wait_all();
}

/* `maps` is room for three, of the work-group's own. */
INLINE void produce(const grouped_product *job, int tiles, uint shared, __global uchar *maps) {
    const uint own = 128 * warp_id(), draft = shared + MAP_DRAFTS + own;
    if (warp_id() < 2) {
        load_boxes(job, tiles, shared, maps + own, draft);
    } else if (warp_id() == 2) {
        store_tiles(job, tiles, shared, maps + own, draft);
    } else {
        load_terms(job, tiles, shared);
    }
}
