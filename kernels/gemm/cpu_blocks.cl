/* For CPUs, in plain vectors. Each core takes blocks of the result from a shared counter, and k
 * goes by in slices. A slice of b is packed as panels that stay in L2. Each panel of a, of MR rows,
 * is packed for L1 and meets every panel of b. Packing widens float16. */
#include "gemm/tickets.h"
#include "matmul/product.h"

/* A micro-tile's sums, one row of b's panel and one value of a fill the vector registers. */
#define MR 6
#ifdef __AVX512F__
#define VECTORS 4
#else
#define VECTORS 1
#endif
#define PANEL (16 * VECTORS)
#define PANELS (TILE_COLUMNS / PANEL)
#define SLICE 256 /* as in csrc/ops/gemm/variants.c */

typedef struct {
    float16 of[SLICE][VECTORS];
} b_panel;

typedef struct {
    float of[MR][SLICE] __attribute__((aligned(64)));
} a_panel;

typedef struct {
    float16 of[MR][VECTORS];
} micro_tile;

INLINE float16 read_floats(__global const uchar *line, int first, int length) {
    return LOAD_FLOATS(A, (__global const STORED(A) *)line + first, length - first);
}

INLINE void pack_b(b_panel *panels, const product *job, tile at, int count, int k, int depth) {
#if B_BY_ROWS
    for (int step = 0; step < depth; step++) {
        __global const uchar *line = b_row(job, at, k + step);
        for (int i = 0; i < count * VECTORS; i++) {
            panels[i / VECTORS].of[step][i % VECTORS] =
                read_floats(line, at.column + 16 * i, job->columns);
        }
    }
#else
    for (int i = 0; i < count * VECTORS; i++) {
        for (int first = 0; first < depth; first += 16) {
            float square[16][16];
            for (int column = 0; column < 16; column++) {
                vstore16(read_floats(b_column(job, at, 16 * i + column), k + first, job->depth), 0,
                         square[column]);
            }
            NOT_UNROLLED for (int step = 0; step < 16; step++) {
                float *row = (float *)&panels[i / VECTORS].of[first + step][i % VECTORS];
                UNROLLED for (int column = 0; column < 16; column++)
                    row[column] = square[column][step];
            }
        }
    }
#endif
}

INLINE void pack_a(a_panel *packed, const product *job, tile at, int top, int k, int depth) {
    for (int row = 0; row < MR; row++) {
        __global const uchar *line = a_row(job, at, top + row);
        for (int step = 0; step < depth; step += 16) {
            vstore16(read_floats(line, k + step, job->depth), 0, &packed->of[row][step]);
        }
    }
}

INLINE void multiply_micro_tile(micro_tile *sums, const a_panel *a, const b_panel *b, int depth,
                                bool first) {
    float16 held[MR][VECTORS];
    UNROLLED for (int i = 0; i < MR * VECTORS; i++)
        held[i / VECTORS][i % VECTORS] = 0;
    _Pragma("unroll 4") for (long step = 0; step < depth; step++) {
#pragma OPENCL FP_CONTRACT ON
        UNROLLED for (int row = 0; row < MR; row++) {
            UNROLLED for (int i = 0; i < VECTORS; i++)
                held[row][i] += a->of[row][step] * b->of[step][i];
        }
    }
    UNROLLED for (int i = 0; i < MR * VECTORS; i++) {
        float16 *sum = &sums->of[i / VECTORS][i % VECTORS];
        *sum = first ? held[i / VECTORS][i % VECTORS] : *sum + held[i / VECTORS][i % VECTORS];
    }
}

INLINE void finish_micro_tile(const product *job, tile at, int top, int rows, int column,
                              const micro_tile *sums) {
    NOT_UNROLLED for (int row = 0; row < rows; row++) {
        const row_terms terms = row_terms_at(job, at, top + row);
        NOT_UNROLLED for (int i = 0; i < VECTORS; i++) {
            const column_terms columns = column_terms_at(job, at, column + 16 * i);
            finish_at(job, at, top + row, column + 16 * i, &terms, &columns,
                      as_int16(sums->of[row][i]));
        }
    }
}

INLINE void compute_block(const product *job, tile at, int2 block) {
    micro_tile sums[TILE_ROWS / MR][PANELS];
    b_panel panels[PANELS];
    a_panel packed;
    const int rows = min(block.x, job->rows - at.row);
    const int count = divide_up(min(block.y, job->columns - at.column), PANEL);
    for (int k = 0; k < job->depth; k += SLICE) {
        const int depth = min(job->depth - k, SLICE);
        pack_b(panels, job, at, count, k, depth);
        for (int top = 0; top < rows; top += MR) {
            pack_a(&packed, job, at, top, k, depth);
            NOT_UNROLLED for (int i = 0; i < count; i++) {
                multiply_micro_tile(&sums[top / MR][i], &packed, &panels[i], depth, k == 0);
                if (k + SLICE < job->depth) continue;
                finish_micro_tile(job, at, top, min(rows - top, MR), i * PANEL, &sums[top / MR][i]);
            }
        }
    }
}

KERNEL run(PRODUCT, TICKETS) {
    const product job = THIS_PRODUCT;
    tile at;
    while (take_block(&at, &job, (long)get_num_groups(0), block, counter))
        compute_block(&job, at, block);
}
