/* A product through local memory, for any GPU, on the including variant's `dot4`.
 *
 * 16 x 16 items share a tile. Each holds squares of 4 x 4 results, one in every 64 x 64. Both
 * operands have contiguous, aligned runs of k; in local memory a word of four k is the slow axis.
 */
#pragma once
#include "common/a_shift.h"
#include "matmul/product.h"

#define WORDS 16
#define DOWN (TILE_ROWS / 64)
#define ACROSS (TILE_COLUMNS / 64)
#define PADDING 4 /* against bank conflicts */

INLINE uint4 load_words(__global const uchar *line, int k, int depth) {
    return k < depth ? *(__global const uint4 *)(line + k) : (uint4)(0);
}

INLINE void stash_words(__local uint *words, int pitch, uint4 loaded) {
    words[0] = loaded.x;
    words[pitch] = loaded.y;
    words[2 * pitch] = loaded.z;
    words[3 * pitch] = loaded.w;
}

INLINE int4 dot_columns(uint a, uint4 b, int4 sums) {
    return (int4)(dot4(a, b.x, sums.x), dot4(a, b.y, sums.y), dot4(a, b.z, sums.z),
                  dot4(a, b.w, sums.w));
}

INLINE int row_of(int held) { return held / 4 * 64 + (int)get_local_id(0) / 16 * 4 + held % 4; }
INLINE int column_of(int held) { return held * 64 + (int)get_local_id(0) % 16 * 4; }

INLINE void finish_tile(const product *job, tile at, int4 sums[4 * DOWN][ACROSS]) {
    UNROLLED for (int across = 0; across < ACROSS; across++) {
        const column_terms columns = column_terms_at(job, at, column_of(across));
        NOT_UNROLLED for (int row = 0; row < 4 * DOWN; row++) {
            /* Selecting keeps the sums in registers without a copy of the epilogue for each. */
            int4 held = sums[0][across];
            UNROLLED for (int i = 1; i < 4 * DOWN; i++)
                held = bitselect(held, sums[i][across], (int4)(-(i == row)));
            const row_terms terms = row_terms_at(job, at, row_of(row));
            finish_at(job, at, row_of(row), column_of(across), &terms, &columns, held);
        }
    }
}

KERNEL run(PRODUCT) {
    __local uint a_words[WORDS][TILE_ROWS + PADDING] __attribute__((aligned(16)));
    __local uint b_words[WORDS][TILE_COLUMNS + PADDING] __attribute__((aligned(16)));
    const product job = THIS_PRODUCT;
    const tile at = tile_at(&job, (long)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int line = (int)get_local_id(0) / 4, word = (int)get_local_id(0) % 4 * 4;

    int4 sums[4 * DOWN][ACROSS];
    UNROLLED for (int i = 0; i < 4 * DOWN * ACROSS; i++)
        sums[i / ACROSS][i % ACROSS] = 0;
    for (int k = 0; k < job.a_depth; k += 4 * WORDS) {
        UNROLLED for (int i = 0; i < TILE_ROWS; i += 64) {
            stash_words(&a_words[word][i + line], TILE_ROWS + PADDING,
                        shifted(load_words(a_row(&job, at, i + line), k + 4 * word, job.a_depth)));
        }
        UNROLLED for (int i = 0; i < TILE_COLUMNS; i += 64) {
            stash_words(&b_words[word][i + line], TILE_COLUMNS + PADDING,
                        load_words(b_column(&job, at, i + line), k + 4 * word, job.a_depth));
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int step = 0; step < WORDS; step++) {
            UNROLLED for (int across = 0; across < ACROSS; across++) {
                const uint4 weights = *(__local const uint4 *)&b_words[step][column_of(across)];
                UNROLLED for (int row = 0; row < 4 * DOWN; row++) {
                    sums[row][across] =
                        dot_columns(a_words[step][row_of(row)], weights, sums[row][across]);
                }
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    finish_tile(&job, at, sums);
}
