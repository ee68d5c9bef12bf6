/* AMX on PoCL. Of its eight tile registers, 2 x 2 hold sums (0 to 3), two hold rows of a (4, 5) and
 * two hold columns of b (6, 7). Rows beyond a block's last are multiplied as they happen to be, and
 * never finished. */
#define SLICE 512 /* a slice of a panel stays in L1, and a streams past it */
#define MR 32
#define SHIFTS_A false
#include "arch/x86/amx.h"
#include "matmul/cpu_plain_rows.h"

HOLDS_ASSEMBLY void pack_panel(workspace *packed, const panel_slice *slice) { ldtilecfg(); }

/* Four tiles of sums: 32 rows of 32 columns, or if `wide` 16 rows of 64. Each step prefetches
 * `lines` lines from `upcoming` on. */
INLINE void multiply_tiles(int *sums, const int *a, __global const int *b, const panel_slice *slice,
                           __global const int *upcoming, int lines, bool wide) {
    DECLARE_TILES;
    int *other_sums = sums + (wide ? 32 : 16 * PANEL);
    if (slice->first) {
        TILE_ZERO(0);
        TILE_ZERO(1);
        TILE_ZERO(2);
        TILE_ZERO(3);
    } else {
        TILE_LOAD(0, sums, PANEL);
        TILE_LOAD(1, sums + 16, PANEL);
        TILE_LOAD(2, other_sums, PANEL);
        TILE_LOAD(3, other_sums + 16, PANEL);
    }
    NOT_UNROLLED for (int step = 0; step < slice->depth / 64; step++, a += 16, b += 16 * PANEL) {
        NOT_UNROLLED for (int line = 0; line < lines; line += 4, upcoming += 64) {
            UNROLLED for (int i = 0; i < 4; i++)
                PREFETCH_TO_L2(upcoming + 16 * i);
        }
        TILE_STREAM(4, a, CODES_PITCH);
        TILE_LOAD(6, b, PANEL);
        TILE_DOT(0, 4, 6);
        TILE_LOAD(7, b + 16, PANEL);
        TILE_DOT(1, 4, 7);
        if (wide) {
            TILE_LOAD(5, b + 32, PANEL);
            TILE_DOT(2, 4, 5);
            TILE_LOAD(6, b + 48, PANEL);
            TILE_DOT(3, 4, 6);
        } else {
            TILE_STREAM(5, a + 16 * CODES_PITCH, CODES_PITCH);
            TILE_DOT(2, 5, 6);
            TILE_DOT(3, 5, 7);
        }
    }
    TILE_STORE(0, sums, PANEL);
    TILE_STORE(1, sums + 16, PANEL);
    TILE_STORE(2, other_sums, PANEL);
    TILE_STORE(3, other_sums + 16, PANEL);
}

/* A block's passes over this slice each prefetch their share of the next. A single pass stays only
 * a few steps ahead. */
HOLDS_ASSEMBLY void multiply_rows(row_sums *sums, const workspace *packed, const panel_slice *slice,
                                  int top, int end) {
    const int passes = divide_up(slice->rows, 16), lines = 4 * divide_up(16, passes);
    __global const int *upcoming = passes == 1 ? slice->weights + 32 * PANEL : slice->upcoming;
    for (int row = top; row < end; row += 16) {
        const int pass = row / 16, upper = row / MR * MR, column = pass % 2 * 32;
        const bool wide = end - upper <= 16;
        const int share = pass * lines < 64 ? lines : 0;
        multiply_tiles((int *)(sums + upper - top) + column, packed->codes.of[upper],
                       slice->weights + column, slice, upcoming + pass * lines * (slice->depth / 4),
                       share, wide);
    }
}

#include "matmul/cpu_blocks.h"
