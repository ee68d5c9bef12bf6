/* What CPU variants and the loops round them share. b's layout is panels of 64 columns, in which a
 * 32-bit word holds four consecutive k of one column. */
#pragma once
#include "arch/cpu.h"
#include "matmul/product.h"

#define PANEL 64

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
