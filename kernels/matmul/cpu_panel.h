/* What CPU variants and the loops round them share. b's layout is panels of 64 columns, in which a
 * 32-bit word holds four consecutive k of one column. */
#pragma once
#include "arch/cpu.h"
#include "matmul/product.h"

#define PANEL 64

typedef struct {
    int16 of[PANEL / 16];
} row_sums;

/* A slice of each of a block's rows of a. Rows start on lines, and end in a spare one. */
typedef struct {
    int *words;
    long pitch;
} row_codes;

INLINE int *codes_of(const row_codes *codes, int row) { return codes->words + row * codes->pitch; }

typedef struct __attribute__((packed, may_alias)) {
    int16 words;
} loose_line;

typedef struct {
    __global const int *weights;
    __global const int *upcoming; /* only to be prefetched: it may lie beyond b */
    int rows;
    int depth; /* a multiple of 64; a may have fewer codes left */
    bool first;
    struct backlog *backlog; /* see matmul/cpu_backlog.h */
} panel_slice;

/* What to prefetch while some rows meet a slice: `step` bytes for each word of a. */
typedef struct {
    __global const uchar *from;
    long step;
} prefetching;

INLINE void prefetch_step(prefetching *share) {
    PREFETCH_TO_L2(share->from);
    if (share->step > 64) {
        PREFETCH_TO_L2(share->from + 64);
        if (share->step > 128) {
            PREFETCH_TO_L2(share->from + 128);
            PREFETCH_TO_L2(share->from + 192);
        }
    }
    share->from += share->step;
}

/* Rows [top, end) bring their share of the next slice closer, so that memory is never idle. If they
 * are all the rows, it is enough to stay `lead` bytes ahead. */
INLINE prefetching share_of_upcoming(const panel_slice *slice, int top, int end, int lead) {
    const uint whole = 4 * PANEL, rows = slice->rows;
    const uint first = whole * top / rows, step = whole * end / rows - first;
    const prefetching share = {step == whole ? (__global const uchar *)slice->weights + lead
                                             : (__global const uchar *)slice->upcoming +
                                                   first * (slice->depth / 4),
                               step};
    return share;
}
