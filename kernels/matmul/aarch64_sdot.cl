/* Arm CPUs' dot products on PoCL. MR rows of a meet a panel 16 columns at a time. */
#define MR 4 /* 4 x 4 sums, 4 vectors of a and 4 of b take 24 of the 32 registers */
#define SHIFTS_A (IS_SIGNED(A) != IS_SIGNED(B))
#include "arch/arm/sdot.h"
#include "matmul/cpu_plain_rows.h"

INLINE void pack_panel(workspace *packed, const panel_slice *slice) {}

#define MULTIPLY_WORD(word) \
    UNROLLED for (int i = 0; i < 4; i++) { \
        const int4 b = vload4(i, weights + word * PANEL); \
        UNROLLED for (int row = 0; row < MR; row++) { \
            if (row < rows) SDOT_BY_ELEMENT(held[row][i], b, a[row], word); \
        } \
    }

/* `rows` is a constant wherever this is inlined. */
INLINE void multiply_micro_tile(row_sums *sums, const workspace *packed, const panel_slice *slice,
                                int top, int rows, int quarter) {
    int4 held[MR][4], a[MR];
    UNROLLED for (int i = 0; i < MR * 4; i++) {
        const bool resumes = i / 4 < rows && !slice->first;
        held[i / 4][i % 4] = resumes ? vload4(i % 4, (int *)&sums[i / 4].of[quarter]) : 0;
    }
    __global const int *weights = slice->weights + 16 * quarter;
    NOT_UNROLLED for (int step = 0; step < slice->depth / 16; step++, weights += 4 * PANEL) {
        UNROLLED for (int row = 0; row < MR; row++) {
            if (row < rows) a[row] = vload4(step, codes_of(&packed->codes, top + row));
        }
        MULTIPLY_WORD(0);
        MULTIPLY_WORD(1);
        MULTIPLY_WORD(2);
        MULTIPLY_WORD(3);
    }
    UNROLLED for (int i = 0; i < MR * 4; i++) {
        if (i / 4 < rows) vstore4(held[i / 4][i % 4], i % 4, (int *)&sums[i / 4].of[quarter]);
    }
}

HOLDS_ASSEMBLY void multiply_rows(row_sums *sums, const workspace *packed, const panel_slice *slice,
                                  int top, int end) {
    NOT_UNROLLED for (int quarter = 0; quarter < PANEL / 16; quarter++) {
        int row = top;
        for (; row + MR <= end; row += MR)
            multiply_micro_tile(sums + row - top, packed, slice, row, MR, quarter);
        for (; row < end; row++)
            multiply_micro_tile(sums + row - top, packed, slice, row, 1, quarter);
    }
}

#include "matmul/cpu_blocks.h"
