/* Packing for instructions that take a's codes as they are. The variant defines SHIFTS_A, which
 * says whether it wants the codes in the other sign. */
#pragma once
#include "matmul/cpu_panel.h"

typedef struct {
    row_codes codes;
} workspace;

INLINE void pack_rows(workspace *packed, int rows, int depth, bool first) {
    for (int row = 0; SHIFTS_A && row < rows; row++) {
        int16 *lines = (int16 *)codes_of(&packed->codes, row);
        for (int line = 0; line < depth / 64; line++) lines[line] ^= as_int(0x80808080u);
    }
}

INLINE void correct_sums(row_sums *sums, const workspace *packed, int top, int end) {}
