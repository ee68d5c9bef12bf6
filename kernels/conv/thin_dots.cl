/* conv/thin.h on dot4. A team is one item. */
#define TEAM 1
#define TILE_PIXELS (4 / CODE_SIZE)
#define TILE_FILTERS 4
#define STEP CHUNK
#define HELD 4
#define PIXELS TILE_PIXELS
#include "conv/thin.h"

INLINE int own_filter(void) { return 0; }
INLINE int own_depth(void) { return 0; }
INLINE int loaded_pixel(int i) { return i; }
INLINE int first_held_pixel(void) { return 0; }

INLINE void multiply(tile_sums *sums, const chunks *x, const chunks *w) {
    UNROLLED for (int i = 0; i < HELD * WORDS; i++) {
        const int pixel = i % HELD, word = i / HELD;
        const uint codes = x->of[pixel][word];
        FOR_EACH_LANE (lane)
            sums->products[pixel][lane] =
                dot4(codes, w->of[lane][word], sums->products[pixel][lane]);
        if (W_ZERO_POINTS) sums->codes[pixel] = dot4(codes, ONES, sums->codes[pixel]);
    }
}

INLINE void add_up(intv totals[CODE_SIZE][PIXELS], const intv sums[HELD], __local intv *exchange) {
    UNROLLED for (int i = 0; i < HELD; i++)
        totals[i / PIXELS][i % PIXELS] = sums[i];
}
