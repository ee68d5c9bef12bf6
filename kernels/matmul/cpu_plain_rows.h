/* Packing for instructions that take a's codes as they are. The variant defines SLICE, and SHIFTS_A
 * if it wants the codes in the other sign. */
#pragma once
#include "matmul/cpu_panel.h"

typedef struct {
    row_codes codes;
} workspace;

INLINE void pack_rows(workspace *packed, int rows, int depth, bool first) {
    for (int row = 0; SHIFTS_A && row < rows; row++) {
        int16 *lines = (int16 *)packed->codes.of[row];
        for (int line = 0; line < depth / 64; line++) lines[line] ^= as_int(0x80808080u);
    }
}

INLINE int row_correction(const workspace *packed, int row) { return 0; }

#ifdef EMULATE
INLINE int16 code_in(int16 words, int bit, bool is_signed) {
    return is_signed ? words << (24 - bit) >> 24 : words >> bit & 255;
}

/* In each lane, the wrapping sum and the dot product of two words of four codes. */
INLINE int16 emulated_dot(int16 sums, int16 a, bool a_signed, int16 b, bool b_signed) {
    int16 dot = 0;
    UNROLLED for (int bit = 0; bit < 32; bit += 8) {
        dot += code_in(a, bit, a_signed) * code_in(b, bit, b_signed);
    }
    return as_int16(as_uint16(sums) + as_uint16(dot));
}
#endif
