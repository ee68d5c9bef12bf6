/* Staging for instructions that take a's codes as they are: a slice of each row, aligned and
 * padded. The variant defines SLICE, and SHIFTS_A if it wants the codes in the other sign. */
#pragma once
#include "matmul/cpu_panel.h"

typedef struct {
    int quads[TILE_ROWS][SLICE / 4] __attribute__((aligned(64)));
} workspace;

INLINE void stage_row(workspace *staged, int row, __global const uchar *codes, int count,
                      bool first) {
    for (int k = 0; k < max(count, 1); k += 64) {
        vstore16(read_shifted_codes(codes + k, count - k, SHIFTS_A), k / 64, staged->quads[row]);
    }
}

INLINE int row_correction(const workspace *staged, int row) { return 0; }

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
