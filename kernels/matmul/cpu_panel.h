/* What CPU variants and the loops round them share. b's layout is panels of 64 columns, in which a
 * 32-bit word holds four consecutive k of one column. */
#pragma once
#include "matmul/product.h"

#define PANEL 64

/* PoCL 5 and 6 crash on inline assembly in a kernel's own body, and they inline any function that
 * passes vectors wider than the processor's. So assembly goes in functions of this kind, with no
 * such vectors. */
#define HOLDS_ASSEMBLY static __attribute__((noinline))

typedef struct {
    int16 of[TILE_ROWS][PANEL / 16];
} panel_sums;

typedef struct {
    __global const int *weights;
    __global const int *upcoming; /* only to be prefetched: it may lie beyond b */
    int depth;                    /* a multiple of 64; a may have fewer codes left */
    bool first;
} panel_slice;

#ifdef EMULATE
#define PREFETCH(address)
#else
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#endif

/* 64 codes of a, with A_SHIFT added by flipping their top bits. Only `count` are read. */
INLINE int16 read_shifted_codes(__global const uchar *codes, int count, bool shifts) {
    int16 words;
    if (count >= 64) {
        words.s0123 = as_int4(vload16(0, codes));
        words.s4567 = as_int4(vload16(1, codes));
        words.s89ab = as_int4(vload16(2, codes));
        words.scdef = as_int4(vload16(3, codes));
    } else {
        words = 0;
        NOT_UNROLLED for (int i = 0; i < count; i++)
            ((uchar *)&words)[i] = codes[i];
    }
    return shifts ? words ^ as_int(0x80808080u) : words;
}
