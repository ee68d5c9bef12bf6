/* Arm CPUs' dot products on PoCL. A strip meets a panel 16 columns at a time. */
#define SLICE 256 /* a slice of a panel fills half of a small core's first cache */
#define STRIP 4   /* 4 x 4 sums, 4 vectors of a and 4 of b take 24 of the 32 registers */
#define SHIFTS_A (IS_SIGNED(A) != IS_SIGNED(B))
#include "arch/arm/sdot.h"
#include "matmul/cpu_plain_rows.h"

INLINE void stage_panel(workspace *staged, const panel_slice *slice) {}

#define MULTIPLY_WORD(word) \
    UNROLLED for (int i = 0; i < 4; i++) { \
        const int4 b = vload4(i, weights + word * PANEL); \
        UNROLLED for (int row = 0; row < STRIP; row++) { \
            if (row < rows) ADD_DOTS(held[row][i], b, a[row], word); \
        } \
    }

/* `rows` is a constant wherever this is inlined. */
INLINE void multiply_strip(row_sums *sums, const workspace *staged, const panel_slice *slice,
                           int top, int rows, int part) {
    int4 held[STRIP][4], a[STRIP];
    UNROLLED for (int i = 0; i < STRIP * 4; i++) {
        const bool resumes = i / 4 < rows && !slice->first;
        held[i / 4][i % 4] = resumes ? vload4(i % 4, (int *)&sums[i / 4].of[part]) : 0;
    }
    __global const int *weights = slice->weights + 16 * part;
    NOT_UNROLLED for (int step = 0; step < slice->depth / 16; step++, weights += 4 * PANEL) {
        UNROLLED for (int row = 0; row < STRIP; row++) {
            if (row < rows) a[row] = vload4(step, staged->codes.of[top + row]);
        }
        MULTIPLY_WORD(0);
        MULTIPLY_WORD(1);
        MULTIPLY_WORD(2);
        MULTIPLY_WORD(3);
    }
    UNROLLED for (int i = 0; i < STRIP * 4; i++) {
        if (i / 4 < rows) vstore4(held[i / 4][i % 4], i % 4, (int *)&sums[i / 4].of[part]);
    }
}

HOLDS_ASSEMBLY void multiply_rows(row_sums *sums, const workspace *staged, const panel_slice *slice,
                                  int top, int end) {
    NOT_UNROLLED for (int part = 0; part < PANEL / 16; part++) {
        int row = top;
        for (; row + STRIP <= end; row += STRIP)
            multiply_strip(sums + row - top, staged, slice, row, STRIP, part);
        for (; row < end; row++) multiply_strip(sums + row - top, staged, slice, row, 1, part);
    }
}

#include "matmul/cpu_blocks.h"
