/* AVX-512 VNNI on PoCL. vpdpbusd multiplies unsigned by signed bytes without saturating, so when
 * a's sign is the same as b's, a is moved to the other one and the epilogue makes up for it. */
#include "matmul/cpu_panel.h"

#define SLICE 512
#define MOST_ROWS 6 /* 6 x 4 sums, 4 vectors of b and one of a fill the registers */

typedef struct {
    int quads[TILE_ROWS][SLICE / 4] __attribute__((aligned(64)));
} staged_rows;

#ifdef EMULATE
INLINE int16 vpdpbusd(int16 sums, int16 unsigned_bytes, int16 signed_bytes) {
    int16 dot = 0;
    UNROLLED for (int bit = 0; bit < 32; bit += 8) {
        dot += (unsigned_bytes >> bit & 255) * (signed_bytes << (24 - bit) >> 24);
    }
    return as_int16(as_uint16(sums) + as_uint16(dot));
}
#else
INLINE int16 vpdpbusd(int16 sums, int16 unsigned_bytes, int16 signed_bytes) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sums;
}
#endif

INLINE void stage_row(staged_rows *staged, int row, __global const uchar *codes, int count,
                      bool first) {
    for (int k = 0; k < max(count, 1); k += 64) {
        vstore16(read_shifted_codes(codes + k, count - k, IS_SIGNED(A) == IS_SIGNED(B)), k / 64,
                 staged->quads[row]);
    }
}

INLINE int row_correction(const staged_rows *staged, int row) { return 0; }

/* `rows` is a constant wherever this is inlined. */
INLINE void multiply_rows(panel_sums *sums, const staged_rows *staged, int top, int rows,
                          __global const int *weights, int depth, bool first) {
    int16 held[MOST_ROWS][4];
    UNROLLED for (int i = 0; i < MOST_ROWS * 4; i++) {
        if (i / 4 < rows) held[i / 4][i % 4] = first ? (int16)(0) : sums->of[top + i / 4][i % 4];
    }
    NOT_UNROLLED for (long quad = 0; quad < depth / 4; quad++) {
        int16 b[4];
        UNROLLED for (int i = 0; i < 4; i++)
            b[i] = vload16(4 * quad + i, weights);
        UNROLLED for (int row = 0; row < MOST_ROWS; row++) {
            if (row >= rows) continue;
            const int16 a = (int16)(staged->quads[top + row][quad]);
            UNROLLED for (int i = 0; i < 4; i++) {
                held[row][i] = IS_SIGNED(B) ? vpdpbusd(held[row][i], a, b[i])
                                            : vpdpbusd(held[row][i], b[i], a);
            }
        }
    }
    UNROLLED for (int i = 0; i < MOST_ROWS * 4; i++) {
        if (i / 4 < rows) sums->of[top + i / 4][i % 4] = held[i / 4][i % 4];
    }
}

HOLDS_ASSEMBLY void multiply_panel(panel_sums *sums, const staged_rows *staged, int rows,
                                   __global const int *weights, int depth, bool first) {
    int row = 0;
    for (; row + MOST_ROWS <= rows; row += MOST_ROWS) {
        multiply_rows(sums, staged, row, MOST_ROWS, weights, depth, first);
    }
    for (; row + 2 <= rows; row += 2) multiply_rows(sums, staged, row, 2, weights, depth, first);
    if (row < rows) multiply_rows(sums, staged, row, 1, weights, depth, first);
}

#include "matmul/cpu_blocks.h"
