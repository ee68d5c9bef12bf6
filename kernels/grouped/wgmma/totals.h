/* From the sums of a group's products to a lane's totals. Sums 4i and 4i + 1 belong to the first of
 * its two columns, and 4i + 2 and 4i + 3 to the second. */
#pragma once
#include "grouped/wgmma/decoders.h"

#define OF_SUM(pair, i) ((i) % 4 < 2 ? (pair).x : (pair).y)

INLINE void clear_sums(wgmma_sum sums[WGMMA_SUMS]) {
    UNROLLED for (int i = 0; i < WGMMA_SUMS; i++)
        sums[i] = 0;
}

/* Operands may be OPERAND_GAIN times too large. That is taken out of a large scale, or else out of
 * the rounded product. Neither overflows or loses a bit, so codes keep the bits of two plain steps.
 */
INLINE void add_group(float totals[WGMMA_SUMS], wgmma_sum sums[WGMMA_SUMS], float2 scales) {
    const int2 is_large = isgreaterequal(fabs(scales), (float2)(1.0f));
    const float2 whole = (float2)(1.0f), less_gain = (float2)(1.0f / OPERAND_GAIN);
    const float2 early = scales * select(whole, less_gain, is_large),
                 late = select(less_gain, whole, is_large);
    settle_sums(sums);
    UNROLLED for (int i = 0; i < WGMMA_SUMS; i++) {
        if (!X_IS_CODES) {
            totals[i] = fma((float)sums[i], OF_SUM(scales, i), totals[i]);
        } else if (OPERAND_GAIN == 1) {
            totals[i] += (float)sums[i] * OF_SUM(scales, i);
        } else {
            totals[i] = fma((float)sums[i] * OF_SUM(early, i), OF_SUM(late, i), totals[i]);
        }
    }
}

#if GROUPING == RESCALED
/* The sums run on through the groups, in units of the current group's scale. With no totals beside
 * them a tile can have twice the rows, so each weight is decoded half as often.
 *
 * Scales that lie far apart would take the sums out of float32's range. Before that can happen, the
 * sums are scaled and set aside in private memory, and they start anew. A scale of zero is far
 * from every scale, itself too. */
#define WIDEST_SPREAD 0x1p24f

typedef struct {
    float2 current, least, greatest; /* since the sums started */
    bool any_aside;
} units;

#define NO_UNITS {(float2)(0.0f), (float2)(INFINITY), (float2)(0.0f), false}

/* The compiler must not know the place, or it would keep what is set aside in registers. */
#define ASIDE_SIZE (WGMMA_SUMS + 1)
INLINE float *aside_in(float aside[ASIDE_SIZE]) { return aside + opaque_bit(0); }

INLINE void change_units(float sums[WGMMA_SUMS], units *own, float2 scales, float *aside) {
    settle_sums(sums);
    float2 ratios =
        (float2)(div_full(own->current.x, scales.x), div_full(own->current.y, scales.y));
    own->least = fmin(own->least, fabs(scales));
    own->greatest = fmax(own->greatest, fabs(scales));
    const float2 limits = own->least * WIDEST_SPREAD;
    if (vote_any((own->greatest.x >= limits.x) | (own->greatest.y >= limits.y))) {
        NOT_UNROLLED for (int i = own->any_aside ? WGMMA_SUMS : 0; i < WGMMA_SUMS; i++)
            aside[i] = 0.0f;
        UNROLLED for (int i = 0; i < WGMMA_SUMS; i++)
            aside[i] = fma(sums[i], OF_SUM(own->current, i), aside[i]);
        clear_sums(sums);
        own->least = own->greatest = fabs(scales);
        own->any_aside = true;
        ratios = 1.0f;
    }
    own->current = scales;
    UNROLLED for (int i = 0; i < WGMMA_SUMS; i++)
        sums[i] *= OF_SUM(ratios, i);
}
#endif
