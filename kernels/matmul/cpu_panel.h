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
    int16 of[PANEL / 16];
} row_sums;

/* A slice of each row of a. The spare line takes overlong copies, and spreads rows over the cache.
 */
#define CODES_PITCH (SLICE / 4 + 16)
typedef struct {
    int of[TILE_ROWS][CODES_PITCH] __attribute__((aligned(64)));
} row_codes;

typedef struct __attribute__((packed, may_alias)) {
    int16 words;
} any_line;

typedef struct {
    __global const int *weights;
    __global const int *upcoming; /* only to be prefetched: it may lie beyond b */
    int rows;
    int depth; /* a multiple of 64; a may have fewer codes left */
    bool first;
} panel_slice;

#ifdef EMULATE
#define PREFETCH(address)
#else
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#endif
