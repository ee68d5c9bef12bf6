/* Intel's tile multiplier, AMX, on PoCL. Its eight registers hold 16 lines of 64 bytes each: here
 * 2 x 2 of them hold sums (0 to 3), two hold rows of a (4, 5) and two hold columns of b (6, 7).
 * Rows beyond a block's last are multiplied as they happen to be, and never finished. */
#define SLICE 1024
#define STRIP 32
#define SHIFTS_A false
#include "matmul/cpu_plain_rows.h"

#ifdef EMULATE
#define DECLARE_TILES int16 tiles[8][16]
#define FOR_EACH_LINE(line) NOT_UNROLLED for (int line = 0; line < 16; line++)
#define TILE_ZERO(tile) FOR_EACH_LINE(line) tiles[tile][line] = 0
#define TILE_LOAD(tile, from, pitch) \
    FOR_EACH_LINE(line) tiles[tile][line] = vload16(0, (from) + line * (pitch))
#define TILE_STORE(tile, to, pitch) \
    FOR_EACH_LINE(line) vstore16(tiles[tile][line], 0, (to) + line * (pitch))
#define TILE_DOT(sums, a, b) emulate_tile_dot(tiles[sums], (const int *)tiles[a], tiles[b])

static __attribute__((noinline)) void emulate_tile_dot(int16 *sums, const int *a, const int16 *b) {
    NOT_UNROLLED for (int i = 0; i < 16 * 16; i++) {
        sums[i / 16] =
            emulated_dot(sums[i / 16], (int16)(a[i]), IS_SIGNED(A), b[i % 16], IS_SIGNED(B));
    }
}

INLINE void stage_panel(workspace *staged, const panel_slice *slice, int rows) {}
#else
#define LETTER(dtype) JOIN(dtype, _letter)
#define dtype_int8_letter "s"
#define dtype_uint8_letter "u"

/* Pitches count words. */
#define DECLARE_TILES
#define TILE_ZERO(tile) __asm__ volatile("tilezero %%tmm" #tile :)
#define TILE_LOAD(tile, from, pitch) \
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #tile::"r"(from), "r"((long)(pitch)) : "memory")
#define TILE_STORE(tile, to, pitch) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" ::"r"(to), "r"((long)(pitch)) \
                     : "memory")
#define TILE_DOT(sums, a, b) \
    __asm__ volatile("tdpb" LETTER(A) LETTER(B) "d %%tmm" #b ", %%tmm" #a ", %%tmm" #sums :)

/* Palette 1, with eight tiles of 64 bytes by 16 lines. */
__constant ushort TILE_SHAPES[32] = {1,  [8] = 64,      64,     64,     64,    64, 64, 64,
                                     64, [24] = 0x1010, 0x1010, 0x1010, 0x1010};

HOLDS_ASSEMBLY void stage_panel(workspace *staged, const panel_slice *slice, int rows) {
    __asm__ volatile("ldtilecfg (%0)" ::"r"(TILE_SHAPES) : "memory");
}
#endif

/* 32 columns of 16 rows, or of 32 if `tall`. */
INLINE void multiply_tiles(int *sums, const int *a, __global const int *b, const panel_slice *slice,
                           __global const int *upcoming, bool tall) {
    DECLARE_TILES;
    int *lower_sums = sums + 16 * PANEL;
    if (slice->first) {
        TILE_ZERO(0);
        TILE_ZERO(1);
        TILE_ZERO(2);
        TILE_ZERO(3);
    } else {
        TILE_LOAD(0, sums, PANEL);
        TILE_LOAD(1, sums + 16, PANEL);
        TILE_LOAD(2, lower_sums, PANEL);
        TILE_LOAD(3, lower_sums + 16, PANEL);
    }
    NOT_UNROLLED for (int quad = 0; quad < slice->depth / 4; quad += 16) {
        UNROLLED for (int line = 0; line < 8; line++)
            PREFETCH(upcoming + 8 * quad + 16 * line);
        TILE_LOAD(4, a + quad, SLICE / 4);
        TILE_LOAD(6, b + quad * PANEL, PANEL);
        TILE_DOT(0, 4, 6);
        TILE_LOAD(7, b + quad * PANEL + 16, PANEL);
        TILE_DOT(1, 4, 7);
        if (!tall) continue;
        TILE_LOAD(5, a + 16 * (SLICE / 4) + quad, SLICE / 4);
        TILE_DOT(2, 5, 6);
        TILE_DOT(3, 5, 7);
    }
    TILE_STORE(0, sums, PANEL);
    TILE_STORE(1, sums + 16, PANEL);
    TILE_STORE(2, lower_sums, PANEL);
    TILE_STORE(3, lower_sums + 16, PANEL);
}

HOLDS_ASSEMBLY void multiply_rows(panel_sums *sums, const workspace *staged,
                                  const panel_slice *slice, int top, int end) {
    for (; top < end; top += STRIP) {
        NOT_UNROLLED for (int column = 0; column < PANEL; column += 32) {
            /* Each of a block's eight passes over this slice prefetches an eighth of the next. */
            const int pass = top / STRIP * 2 + column / 32;
            multiply_tiles((int *)sums->of[top] + column, staged->quads[top],
                           slice->weights + column, slice, slice->upcoming + pass * (SLICE * 2),
                           end - top > 16);
        }
    }
}

#include "matmul/cpu_blocks.h"
