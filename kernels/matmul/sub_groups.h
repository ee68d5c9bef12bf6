/* The product on Intel's matrix engines. b's layout is contiguous columns.
 *
 * A tile's sub-groups take 16 rows each. Lane j gives four instructions the columns from 4 * j on,
 * so it ends with consecutive results and the epilogue needs no exchange. Its 64 sums take half of
 * its registers. */
#pragma once
#define HELD_ROWS 16
#include "arch/intel/dpas.h"
#include "matmul/held_rows.h"

/* Beyond the rows' end it repeats their last codes, which meet b's padding. */
INLINE row_shares read_shares(const product *job, tile at, int top, int k) {
    const int size = sizeof(row_share), own = min(k + dpas_lane() * size, job->a_depth - size);
    row_share shares[8];
    UNROLLED for (int row = 0; row < 8; row++)
        shares[row] = *(__global const row_share *)(a_row(job, at, top + row) + own);
    return vload8(0, shares);
}

DPAS_KERNEL run(PRODUCT) {
    DECLARE_DPAS(unit);
    const product job = THIS_PRODUCT;
    const tile at = tile_at(&job, (long)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int top = dpas_sub_group() * HELD_ROWS, left = dpas_lane() * 4;

    int8 columns[4][2] = {{0}};
    for (int k = 0; k < job.a_depth; k += 32) {
        const row_shares a[2] = {read_shares(&job, at, top, k), read_shares(&job, at, top + 8, k)};
        UNROLLED_UNLESS_EMULATED for (int i = 0; i < 4 * 2; i++) {
            __global const uint4 *b =
                (__global const uint4 *)(b_column(&job, at, left + i / 2) + k);
            int8 *sums = &columns[i / 2][i % 2];
            *sums = dpas(unit, a[i % 2], (uint8)(b[0], b[1]), *sums);
        }
    }
    held_sums sums;
    UNROLLED for (int i = 0; i < 4 * 2; i++) {
        int column[8];
        vstore8(columns[i / 2][i % 2], 0, column);
        UNROLLED for (int row = 0; row < 8; row++)
            sums.of[i % 2 * 8 + row][i / 2] = column[row];
    }
    finish_held(&job, at, top, left, &sums);
}
