/* The end of a kernel whose items each hold HELD_ROWS consecutive rows of four consecutive sums. */
#pragma once
#include "matmul/product.h"

typedef struct {
    int of[HELD_ROWS][4];
} held_sums;

INLINE void finish_held(const product *job, tile at, int top, int column, const held_sums *sums) {
    const column_terms columns = column_terms_at(job, at, column);
    NOT_UNROLLED for (int row = 0; row < HELD_ROWS; row++) {
        /* Indexing by `row` would move the sums out of the registers. */
        int4 chosen = 0;
        UNROLLED for (int i = 0; i < HELD_ROWS; i++) {
            const int *held = sums->of[i];
            chosen |= (int4)(held[0], held[1], held[2], held[3]) & -(i == row);
        }
        const row_terms terms = row_terms_at(job, at, top + row);
        finish_at(job, at, top + row, column, &terms, &columns, chosen);
    }
}
