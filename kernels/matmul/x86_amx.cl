/* AMX on PoCL. Of its eight tile registers, 2 x 2 hold sums (0 to 3), two hold rows of a (4, 5) and
 * two hold columns of b (6, 7). Rows beyond a block's last are multiplied as they happen to be, and
 * never finished.
 *
 * Loading and storing sums takes as long as 300 codes of k do, so slices are deep, and L2 feeds the
 * tiles. It cannot quite keep up, so the start of a panel stays in L1 while all else streams by. */
#define MR 32
#define SHIFTS_A false
#define FINISHES_LATE
#define STEPS_IN_L1 6
#define PAGE 4096
#define PAGES_AT_ONCE 8
#include "arch/x86/amx.h"
#include "matmul/cpu_backlog.h"
#include "matmul/cpu_plain_rows.h"

INLINE void pack_panel(workspace *packed, const panel_slice *slice) {}

#define LOAD_WEIGHTS(tile, from) \
    if (stays) { \
        TILE_LOAD(tile, from, PANEL); \
    } else { \
        TILE_STREAM(tile, from, PANEL); \
    }

/* Reorders pairs of lines so that they go round several pages. L2 then runs ahead in each, and a
 * prefetch soon frees its fill buffer, which loads of tiles need too. */
INLINE size_t round_pages(size_t address) {
    const size_t within = address % (PAGES_AT_ONCE * PAGE), pair = within / 128;
    return address - within + pair % PAGES_AT_ONCE * PAGE + pair / PAGES_AT_ONCE * 128;
}

INLINE void prefetch_weights(prefetching *share, bool is_only_pass) {
    NOT_UNROLLED for (int byte = 0; byte < 16 * share->step; byte += 128) {
        const size_t next = (size_t)share->from + byte;
        const size_t pair = is_only_pass ? next : round_pages(next);
        PREFETCH_TO_L2(pair);
        PREFETCH_TO_L2(pair + 64);
    }
    share->from += 16 * share->step;
}

/* Four tiles of sums: 32 rows of 32 columns, or if `wide` 16 rows of 64. */
INLINE void multiply_tiles(int *sums, const int *a, long pitch, __global const int *b,
                           const panel_slice *slice, prefetching share, bool wide) {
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
    backlog *waiting = slice->backlog;
    const int steps = slice->depth / 64, rows_a_step = divide_up(16, steps);
    NOT_UNROLLED for (int step = 0, due = 0; step < steps; step++, a += 16, b += 16 * PANEL) {
        const bool stays = step < STEPS_IN_L1;
        TILE_STREAM(4, a, pitch);
        LOAD_WEIGHTS(6, b);
        TILE_DOT(0, 4, 6);
        LOAD_WEIGHTS(7, b + 16);
        TILE_DOT(1, 4, 7);
        if (wide) {
            LOAD_WEIGHTS(5, b + 32);
            TILE_DOT(2, 4, 5);
            LOAD_WEIGHTS(6, b + 48);
            TILE_DOT(3, 4, 6);
        } else {
            TILE_STREAM(5, a + 16 * pitch, pitch);
            TILE_DOT(2, 5, 6);
            TILE_DOT(3, 5, 7);
        }
        prefetch_weights(&share, slice->rows <= 16);
        /* A pass finishes 16 rows of the micro-tile before, at an even pace. */
        due -= 16;
        if (due < 0 && waiting->row < waiting->end) {
            work_off(waiting, rows_a_step);
            due += rows_a_step * steps;
        }
    }
    TILE_STORE(0, sums, PANEL);
    TILE_STORE(1, sums + 16, PANEL);
    TILE_STORE(2, other_sums, PANEL);
    TILE_STORE(3, other_sums + 16, PANEL);
}

HOLDS_ASSEMBLY void multiply_rows(row_sums *sums, const workspace *packed, const panel_slice *slice,
                                  int top, int end) {
    const long pitch = slice->rows == 1 ? 0 : packed->codes.pitch; /* one line, not 16 */
    for (int row = top; row < end; row += 16) {
        const int upper = row / MR * MR, column = row % MR * 2;
        multiply_tiles((int *)(sums + upper - top) + column, codes_of(&packed->codes, upper), pitch,
                       slice->weights + column, slice,
                       share_of_upcoming(slice, row, min(row + 16, end), 8192), end - upper <= 16);
    }
}

#define BEFORE_PRODUCTS \
    int16 earlier_shapes; \
    take_tiles(&earlier_shapes)
#define AFTER_PRODUCTS give_tiles_back(&earlier_shapes)
#include "matmul/cpu_blocks.h"
