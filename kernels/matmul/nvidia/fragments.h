/* The epilogue for tensor cores. They leave each lane two columns of two rows in every 16 x 8
 * fragment. A warp passes 16 x 32 sums at a time through shared memory, after which a lane has four
 * neighbouring columns in four rows, and the warp's stores fill whole memory sectors. */
#pragma once
#include "arch/nvidia/ptx.h"
#include "matmul/product.h"

#define EXCHANGE_PITCH 160 /* bytes to a row: 32 sums, and 8 more against bank conflicts */
#define EXCHANGE_SIZE (16 * EXCHANGE_PITCH)

INLINE int exchanged_row(int i) { return 4 * i + lane_id() / 8; }
INLINE int exchanged_column(void) { return lane_id() % 8 * 4; }

INLINE void stash_fragments(uint exchange, const int *sums) {
    const uint own = exchange + lane_id() / 4 * EXCHANGE_PITCH + lane_id() % 4 * 8;
    UNROLLED for (int fragment = 0; fragment < 4; fragment++) {
        const int *held = sums + 4 * fragment;
        st_shared_v2(own + 32 * fragment, held[0], held[1]);
        st_shared_v2(own + 32 * fragment + 8 * EXCHANGE_PITCH, held[2], held[3]);
    }
}

INLINE void load_block_rows(const product *job, tile at, int row, row_terms terms[4]) {
    UNROLLED for (int i = 0; i < 4; i++)
        terms[i] = row_terms_at(job, at, row + exchanged_row(i));
}

INLINE void finish_block(const product *job, tile at, uint exchange, int row, int column,
                         const row_terms rows[4], const column_terms *columns) {
    int4 sums[4];
    bar_warp_sync();
    UNROLLED for (int i = 0; i < 4; i++) {
        sums[i] =
            ld_shared_v4(exchange + exchanged_row(i) * EXCHANGE_PITCH + exchanged_column() * 4);
    }
    bar_warp_sync();
    UNROLLED for (int i = 0; i < 4 / PLANES; i++) {
#ifdef PLANE_ROWS
        finish_planes_at(job, at, row + exchanged_row(i), column + exchanged_column(), &rows[i],
                         columns, sums[i], sums[i + 2]);
#else
        finish_at(job, at, row + exchanged_row(i), column + exchanged_column(), &rows[i], columns,
                  sums[i]);
#endif
    }
}
