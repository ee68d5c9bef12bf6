/* A product with no local memory and any group size, on the including variant's `dot4`. */
#pragma once
#include "matmul/squares.h"

KERNEL run(PRODUCT) {
    const product job = THIS_PRODUCT;
    const long index = (long)get_global_id(0);
    if (index >= tile_count(&job, 4, 4)) return;
    const tile at = tile_at(&job, index, 4, 4);

    held_sums sums = {{{0}}};
    for (int k = 0; k < job.a_depth; k += 16) {
        uint a[4][4], b[4];
        UNROLLED for (int row = 0; row < 4; row++)
            read_row(a[row], &job, at, row, k);
        UNROLLED for (int column = 0; column < 4; column++) {
            read_column(b, &job, at, column, k);
            UNROLLED for (int i = 0; i < 16; i++) {
                int *sum = &sums.of[i % 4][column];
                *sum = dot4(a[i % 4][i / 4], b[i / 4], *sum);
            }
        }
    }
    finish_held(&job, at, 0, 0, &sums);
}
