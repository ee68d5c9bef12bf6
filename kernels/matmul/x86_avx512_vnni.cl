/* AVX-512 VNNI on PoCL. vpdpbusd multiplies unsigned by signed bytes without saturating, so when
 * a's sign is the same as b's, a is moved to the other one and the epilogue makes up for it. */
#define SLICE 512
#define STRIP 6 /* 6 x 4 sums, 4 vectors of b and one of a fill the registers */
#define SHIFTS_A (IS_SIGNED(A) == IS_SIGNED(B))
#include "matmul/cpu_plain_rows.h"

INLINE int16 vpdpbusd(int16 sums, int16 unsigned_bytes, int16 signed_bytes) {
#ifdef EMULATE
    return emulated_dot(sums, unsigned_bytes, false, signed_bytes, true);
#else
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sums;
#endif
}

INLINE void stage_panel(workspace *staged, const panel_slice *slice) {}

/* `rows` is a constant wherever this is inlined. */
INLINE void multiply_strip(row_sums *sums, const workspace *staged, const panel_slice *slice,
                           int top, int rows) {
    int16 held[STRIP][4];
    UNROLLED for (int i = 0; i < STRIP * 4; i++)
        held[i / 4][i % 4] = 0;
    if (!slice->first) {
        UNROLLED for (int i = 0; i < STRIP * 4; i++) {
            if (i / 4 < rows) held[i / 4][i % 4] = sums[i / 4].of[i % 4];
        }
    }
    /* Every four strips bring the whole of the next slice closer. With fewer, each does. */
    const bool few = slice->rows < 4 * STRIP;
    __global const int *upcoming = slice->upcoming + (few ? 0 : top / STRIP % 4 * 16);
    __global const int *weights = slice->weights;
    const long quads = slice->depth / 4;
    _Pragma("unroll 2") for (long quad = 0; quad < quads; quad++) {
        UNROLLED for (int line = 0; line < 4; line++) {
            if (line == 0 || few) PREFETCH(upcoming + PANEL * quad + 16 * line);
        }
        int16 b[4];
        UNROLLED for (int i = 0; i < 4; i++)
            b[i] = vload16(4 * quad + i, weights);
        UNROLLED for (int row = 0; row < STRIP; row++) {
            if (row >= rows) continue;
            const int16 a = (int16)(staged->codes.of[top + row][quad]);
            UNROLLED for (int i = 0; i < 4; i++) {
                held[row][i] = IS_SIGNED(B) ? vpdpbusd(held[row][i], a, b[i])
                                            : vpdpbusd(held[row][i], b[i], a);
            }
        }
    }
    UNROLLED for (int i = 0; i < STRIP * 4; i++) {
        if (i / 4 < rows) sums[i / 4].of[i % 4] = held[i / 4][i % 4];
    }
}

HOLDS_ASSEMBLY void multiply_rows(row_sums *sums, const workspace *staged, const panel_slice *slice,
                                  int top, int end) {
    int row = top;
    for (; row + STRIP <= end; row += STRIP)
        multiply_strip(sums + row - top, staged, slice, row, STRIP);
    for (; row + 2 <= end; row += 2) multiply_strip(sums + row - top, staged, slice, row, 2);
    if (row < end) multiply_strip(sums + row - top, staged, slice, row, 1);
}

#include "matmul/cpu_blocks.h"
