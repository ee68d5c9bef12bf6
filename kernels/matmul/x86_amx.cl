/* Intel's tile multiplier, AMX, on PoCL. Its eight registers hold 16 lines of 64 bytes each: here
 * 2 x 2 of them hold sums (0 to 3), two hold rows of a (4, 5) and two hold columns of b (6, 7).
 * Rows beyond a block's last are multiplied as they happen to be, and never finished. */
#define SLICE 512 /* a slice of a panel stays in L1, and a streams past it */
#define MR 32
#define SHIFTS_A false
#include "matmul/cpu_plain_rows.h"

#ifdef EMULATE
#define DECLARE_TILES int16 tiles[8][16]
#define FOR_EACH_LINE(line) NOT_UNROLLED for (int line = 0; line < 16; line++)
#define TILE_ZERO(tile) FOR_EACH_LINE(line) tiles[tile][line] = 0
#define TILE_LOAD(tile, from, pitch) \
    FOR_EACH_LINE(line) tiles[tile][line] = vload16(0, (from) + line * (pitch))
#define TILE_STREAM TILE_LOAD
#define TILE_STORE(tile, to, pitch) \
    FOR_EACH_LINE(line) vstore16(tiles[tile][line], 0, (to) + line * (pitch))
#define TILE_DOT(sums, a, b) emulate_tile_dot(tiles[sums], (const int *)tiles[a], tiles[b])

static __attribute__((noinline)) void emulate_tile_dot(int16 *sums, const int *a, const int16 *b) {
    NOT_UNROLLED for (int i = 0; i < 16 * 16; i++) {
        sums[i / 16] =
            emulated_dot(sums[i / 16], (int16)(a[i]), IS_SIGNED(A), b[i % 16], IS_SIGNED(B));
    }
}

INLINE void pack_panel(workspace *packed, const panel_slice *slice) {}
#else
#define LETTER(dtype) JOIN(dtype, _letter)
#define dtype_int8_letter "s"
#define dtype_uint8_letter "u"

/* Pitches count words. */
#define DECLARE_TILES
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile :)
#define TILE_LOAD(tile, from, pitch) \
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #tile::"r"(from), "r"((long)(pitch)) : "memory")
#define TILE_STREAM(tile, from, pitch) \
    __asm__ volatile("tileloaddt1 (%0,%1,4), %%tmm" #tile::"r"(from), "r"((long)(pitch)) \
                     : "memor" \
                       "y")
#define TILE_STORE(tile, to, pitch) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" ::"r"(to), "r"((long)(pitch)) \
                     : "memory")
#define TILE_DOT(sums, a, b) \
    __asm__ volatile("tdpb" LETTER(A) LETTER(B) "d %%tmm" #b ", %%tmm" #a ", %%tmm" #sums :)

/* Palette 1, with eight tiles of 64 bytes by 16 lines. */
__constant ushort TILE_SHAPES[32] = {1,  [8] = 64,      64,     64,     64,    64, 64, 64,
                                     64, [24] = 0x1010, 0x1010, 0x1010, 0x1010};

HOLDS_ASSEMBLY void pack_panel(workspace *packed, const panel_slice *slice) {
    __asm__ volatile("ldtilecfg (%0)" ::"r"(TILE_SHAPES) : "memory");
}
#endif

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
                PREFETCH(upcoming + 16 * i);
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
