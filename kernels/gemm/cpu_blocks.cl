/* For CPUs, in plain vectors. Each core takes blocks of the result from a shared counter, and k
 * goes by in slices. A slice of b is staged as panels that stay in the second cache. Each strip of
 * a is staged for the first cache, and meets every panel. Staging widens float16. */
#include "matmul/product.h"
#include "matmul/tickets.h"

/* A strip's sums, one row of a panel and one value of a fill the vector registers. */
#define STRIP 6
#ifdef __AVX512F__
#define VECTORS 4
#else
#define VECTORS 1
#endif
#define PANEL (16 * VECTORS)
#define PANELS (TILE_COLUMNS / PANEL)
#define SLICE 256

typedef struct {
    float16 of[SLICE][VECTORS];
} panel;

typedef struct {
    float of[STRIP][SLICE] __attribute__((aligned(64)));
} strip;

typedef struct {
    float16 of[STRIP][VECTORS];
} strip_sums;

INLINE float16 read_floats(__global const uchar *line, int first, int length) {
    return LOAD_FLOATS(FLOAT, (__global const STORED(FLOAT) *)line + first, length - first);
}

INLINE void stage_panels(panel *panels, const product *job, tile at, int count, int k, int depth) {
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

INLINE void stage_strip(strip *staged, const product *job, tile at, int top, int k, int depth) {
    for (int row = 0; row < STRIP; row++) {
        __global const uchar *line = a_row(job, at, top + row);
        for (int step = 0; step < depth; step += 16) {
            vstore16(read_floats(line, k + step, job->depth), 0, &staged->of[row][step]);
        }
    }
}

INLINE void multiply_strip(strip_sums *sums, const strip *a, const panel *b, int depth,
                           bool first) {
    float16 held[STRIP][VECTORS];
    UNROLLED for (int i = 0; i < STRIP * VECTORS; i++)
        held[i / VECTORS][i % VECTORS] = 0;
    _Pragma("unroll 4") for (long step = 0; step < depth; step++) {
#pragma OPENCL FP_CONTRACT ON
        UNROLLED for (int row = 0; row < STRIP; row++) {
            UNROLLED for (int i = 0; i < VECTORS; i++)
                held[row][i] += a->of[row][step] * b->of[step][i];
        }
    }
    UNROLLED for (int i = 0; i < STRIP * VECTORS; i++) {
        float16 *sum = &sums->of[i / VECTORS][i % VECTORS];
        *sum = first ? held[i / VECTORS][i % VECTORS] : *sum + held[i / VECTORS][i % VECTORS];
    }
}

INLINE void finish_strip(const product *job, tile at, int top, int rows, int column,
                         const strip_sums *sums) {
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
    strip_sums sums[TILE_ROWS / STRIP][PANELS];
    panel panels[PANELS];
    strip staged;
    const int rows = min(block.x, job->rows - at.row);
    const int count = divide_up(min(block.y, job->columns - at.column), PANEL);
    for (int k = 0; k < job->depth; k += SLICE) {
        const int depth = min(job->depth - k, SLICE);
        stage_panels(panels, job, at, count, k, depth);
        for (int top = 0; top < rows; top += STRIP) {
            stage_strip(&staged, job, at, top, k, depth);
            NOT_UNROLLED for (int i = 0; i < count; i++) {
                multiply_strip(&sums[top / STRIP][i], &staged, &panels[i], depth, k == 0);
                if (k + SLICE < job->depth) continue;
                finish_strip(job, at, top, min(rows - top, STRIP), i * PANEL,
                             &sums[top / STRIP][i]);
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
