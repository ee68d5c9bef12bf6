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
