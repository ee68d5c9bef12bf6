/* VNNI on PoCL, in vectors of WORDS words. vpdpbusd multiplies unsigned by signed bytes without
 * saturating, so when a's sign is the same as b's, a is moved to the other one and the epilogue
 * makes up for it. */
#define MR 6
#define SHIFTS_A (IS_SIGNED(A) == IS_SIGNED(B))
#include "arch/x86/vnni.h"
#include "matmul/cpu_plain_rows.h"

#define ROW_VECTORS (PANEL / WORDS)
#define PASSES (ROW_VECTORS / HELD_VECTORS)

INLINE void pack_panel(workspace *packed, const panel_slice *slice) {}

/* One pass takes as many columns as the registers hold. `rows` is a constant wherever this is
 * inlined. */
INLINE void multiply_pass(words *sums, const workspace *packed, const panel_slice *slice, int top,
                          int rows, int pass) {
    words held[MR][HELD_VECTORS];
    UNROLLED for (int i = 0; i < MR * HELD_VECTORS; i++)
        held[i / HELD_VECTORS][i % HELD_VECTORS] = 0;
    if (!slice->first) {
        UNROLLED for (int i = 0; i < MR * HELD_VECTORS; i++) {
            const int row = i / HELD_VECTORS, vector = i % HELD_VECTORS;
            if (row < rows) held[row][vector] = sums[row * ROW_VECTORS + vector];
        }
    }
    prefetching share = share_of_upcoming(slice, top, top + rows, 2048);
    __global const int *weights = slice->weights + pass * HELD_VECTORS * WORDS;
    const long quads = slice->depth / 4;
    _Pragma("unroll 2") for (long quad = 0; quad < quads; quad++) {
        prefetch_step(&share);
        words b[HELD_VECTORS];
        UNROLLED for (int i = 0; i < HELD_VECTORS; i++)
            b[i] = JOIN(vload, WORDS)(ROW_VECTORS * quad + i, weights);
        UNROLLED for (int row = 0; row < MR; row++) {
            if (row >= rows) continue;
            const words a = (words)(codes_of(&packed->codes, top + row)[quad]);
            UNROLLED for (int i = 0; i < HELD_VECTORS; i++) {
                held[row][i] = IS_SIGNED(B) ? vpdpbusd(held[row][i], a, b[i])
                                            : vpdpbusd(held[row][i], b[i], a);
            }
        }
    }
    UNROLLED for (int i = 0; i < MR * HELD_VECTORS; i++) {
        const int row = i / HELD_VECTORS, vector = i % HELD_VECTORS;
        if (row < rows) sums[row * ROW_VECTORS + vector] = held[row][vector];
    }
}

INLINE void multiply_micro_tile(row_sums *sums, const workspace *packed, const panel_slice *slice,
                                int top, int rows) {
    NOT_UNROLLED for (int pass = 0; pass < PASSES; pass++)
        multiply_pass((words *)sums + pass * HELD_VECTORS, packed, slice, top, rows, pass);
}

HOLDS_ASSEMBLY void multiply_rows(row_sums *sums, const workspace *packed, const panel_slice *slice,
                                  int top, int end) {
    int row = top;
    for (; row + MR <= end; row += MR)
        multiply_micro_tile(sums + row - top, packed, slice, row, MR);
    UNROLLED for (int rows = 4; rows > 0; rows /= 2) {
        if (row + rows > end) continue;
        multiply_micro_tile(sums + row - top, packed, slice, row, rows);
        row += rows;
    }
}

#include "matmul/cpu_blocks.h"
