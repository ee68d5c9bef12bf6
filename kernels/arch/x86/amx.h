/* Intel's tile multiplier, AMX, for codes of types A and B. Its eight registers, which literals
 * name, hold 16 lines of 64 bytes each. TILE_DOT adds the product of 16 rows and 16 columns, each
 * 64 codes deep, to a tile of sums. Its uses belong in functions that are HOLDS_ASSEMBLY. */
#pragma once
#include "arch/cpu.h"
#include "common/types.h"

#ifdef EMULATE
#include "arch/x86/emulated_dot.h"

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

INLINE void take_tiles(int16 *earlier_shapes) {}
INLINE void give_tiles_back(const int16 *earlier_shapes) {}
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
    __asm__ volatile("tileloaddt1 (%0,%1,4), %%tmm" #tile \
                     : \
                     : "r"(from), "r"((long)(pitch)) \
                     : "memory")
#define TILE_STORE(tile, to, pitch) \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" ::"r"(to), "r"((long)(pitch)) \
                     : "memory")
#define TILE_DOT(sums, a, b) \
    __asm__ volatile("tdpb" LETTER(A) LETTER(B) "d %%tmm" #b ", %%tmm" #a ", %%tmm" #sums :)

/* Palette 1, with eight tiles of 64 bytes by 16 lines. */
__constant ushort TILE_SHAPES[32] = {1,  [8] = 64,      64,     64,     64,    64, 64, 64,
                                     64, [24] = 0x1010, 0x1010, 0x1010, 0x1010};

/* The thread may be the user's, in which another library has set the tiles' shapes. */
HOLDS_ASSEMBLY void take_tiles(int16 *earlier_shapes) {
    __asm__ volatile("sttilecfg (%0)\n\tldtilecfg (%1)" ::"r"(earlier_shapes), "r"(TILE_SHAPES)
                     : "memory");
}

HOLDS_ASSEMBLY void give_tiles_back(const int16 *earlier_shapes) {
    __asm__ volatile("ldtilecfg (%0)" ::"r"(earlier_shapes) : "memory");
}
#endif
