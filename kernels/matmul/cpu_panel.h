/* What CPU variants and the loops round them share. b's layout is panels of 64 columns, in which a
 * 32-bit word holds four consecutive k of one column. */
#pragma once
#include "matmul/product.h"

#define PANEL 64

typedef struct {
    int16 of[TILE_ROWS][PANEL / 16];
} panel_sums;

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
