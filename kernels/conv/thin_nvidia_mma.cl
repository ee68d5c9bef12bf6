/* conv/thin.h on tensor cores, from sm_80 on. A team is a warp, and filters are the instruction's
 * taller operand.
 *
 * It does not matter which filter, pixel or k stands in which place of a fragment, so long as all
 * agree. They are placed so that a lane loads neighbouring bytes and ends with neighbouring
 * filters, and a warp's store covers neighbouring pixels. */
#define SWAPS_OPERANDS
#define TEAM 32
#define TILE_PIXELS (32 / CODE_SIZE)
#define TILE_FILTERS 32
#define STEP (4 * CHUNK)
#define HELD 8
#define PIXELS (HELD / CODE_SIZE / SHARES)
#include "arch/nvidia/ampere.h"
#include "conv/thin.h"

INLINE int own_filter(void) { return lane_id() / 4 * LANES; }
INLINE int own_depth(void) { return lane_id() % 4 * CHUNK; }
INLINE int loaded_pixel(int i) { return 8 * i + lane_id() / 8 + lane_id() / 4 % 2 * 4; }
INLINE int first_held_pixel(void) { return warp_id() % SHARES * PIXELS * 4 + lane_id() % 4; }

/* Adds to two filters of two pixels. */
INLINE void add_fragment(int *first, int *second, uint4 filters, uint2 pixels) {
    int fragment[4] = {first[0], second[0], first[1], second[1]};
    mma_sync(fragment, filters, pixels);
    first[0] = fragment[0], second[0] = fragment[1];
    first[1] = fragment[2], second[1] = fragment[3];
}

INLINE void multiply(tile_sums *sums, const chunks *x, const chunks *w) {
    UNROLLED for (int i = 0; i < WORDS / 2 * LOADED; i++) {
        const int word = i / LOADED * 2, pixel = i % LOADED * 2;
        const uint2 pixels = (uint2)(x->of[pixel / 2][word], x->of[pixel / 2][word + 1]);
        UNROLLED for (int lane = 0; lane < LANES; lane += 2) {
            const uint4 filters = (uint4)(w->of[lane][word], w->of[lane + 1][word],
                                          w->of[lane][word + 1], w->of[lane + 1][word + 1]);
            add_fragment(&sums->products[pixel][lane], &sums->products[pixel + 1][lane], filters,
                         pixels);
        }
        if (!W_ZERO_POINTS) continue;
        int totals[4] = {sums->codes[pixel], sums->codes[pixel + 1], 0, 0};
        mma_sync(totals, (uint4)(ONES), pixels);
        sums->codes[pixel] = totals[0], sums->codes[pixel + 1] = totals[1];
    }
}

/* Warps that share a tile are a whole group. Each of them finishes some of the pixels. */
INLINE void add_up(intv totals[CODE_SIZE][PIXELS], const intv sums[HELD], __local intv *exchange) {
#if SHARES == 1
    UNROLLED for (int i = 0; i < HELD; i++)
        totals[i / PIXELS][i % PIXELS] = sums[i];
#else
    UNROLLED for (int i = 0; i < HELD; i++)
        exchange[i * GROUP + get_local_id(0)] = sums[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int i = 0; i < CODE_SIZE * PIXELS; i++) {
        const int held = (i / PIXELS * SHARES + warp_id()) * PIXELS + i % PIXELS;
        uintv total = 0;
        UNROLLED for (int warp = 0; warp < SHARES; warp++)
            total += AS(uint)(exchange[held * GROUP + 32 * warp + lane_id()]);
        totals[i / PIXELS][i % PIXELS] = AS(int)(total);
    }
#endif
}
