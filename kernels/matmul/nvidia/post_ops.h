/* Post-ops in a Hopper product. They wait until a line of codes is in the warp's exchange, where a
 * lane has 16 neighbours, so that the residual is read in whole sectors. */
#pragma once
#include "arch/nvidia/global_memory.h"
#include "epilogue/fused_sum_words.h"
#include "matmul/nvidia/ring.h"

/* Asks for the warp's 16 rows ahead of the products, which hide the wait. */
INLINE void prefetch_residual(const product *job, tile at, int top) {
#ifdef RESIDUAL
    const int row = top + lane_id() / 2, columns = min(job->columns - at.column, TILE_COLUMNS);
    if (at.row + row >= job->rows) return;
    const int column = lane_id() % 2 * (columns - 1);
    prefetch_global_l2(job->stage.post.residual + result_index(job, at, row, column));
#endif
}

#ifdef POST_OPS
typedef union {
    uint4 all;
    uint words[4];
    results pairs[8];
} sixteen_codes;

/* Zeros beyond the matrix. */
INLINE uint4 residual_chunk(const product *job, tile at, int row, int column) {
    uint4 chunk = 0;
#ifdef RESIDUAL
    const int count = at.row + row < job->rows ? job->columns - at.column - column : 0;
    __global const uchar *from =
        (__global const uchar *)job->stage.post.residual + result_index(job, at, row, column);
    if (count >= 16 && (size_t)from % 16 == 0) return *(__global const uint4 *)from;
    if (count <= 0) return chunk;
    uint words[4] = {0, 0, 0, 0};
    UNROLLED for (int i = 0; i < 16; i++)
        words[i / 4] |= (i < count ? (uint)from[i] : 0u) << i % 4 * 8;
    chunk = (uint4)(words[0], words[1], words[2], words[3]);
#endif
    return chunk;
}

/* A fused sum is so short that all of a lane's loads must be under way at once. */
INLINE void fuse_line(const product *job, tile at, int row, int column, uint first) {
    enum { STEP = 32 * 16 / LINE_SIZE };
    sixteen_codes residual[16 / STEP];
    UNROLLED for (int i = 0; i < 16 / STEP; i++)
        residual[i].all = residual_chunk(job, at, row + i * STEP, column);
    bar_warp_sync();
    UNROLLED for (int i = 0; i < 16 / STEP; i++) {
        __local uint4 *place = SHARED_AT(uint4, first + i * STEP * LINE_PITCH);
        sixteen_codes codes = {*place};
        UNROLLED for (int word = 0; word < 4; word++) {
            codes.words[word] = fused_word(
                &job->stage.post.rule, floats_of_codes(codes.words[word]), residual[i].words[word]);
        }
#ifdef LOOKUP
        UNROLLED for (int pair = 0; pair < 8; pair++)
            codes.pairs[pair] = through_table(&job->stage.post, codes.pairs[pair]);
#endif
        *place = codes.all;
    }
}

INLINE void post_ops_in_line(const product *job, tile at, int top, int line, uint exchange) {
    const int chunks = LINE_SIZE / 16, step = 32 / chunks;
    const int within = lane_id() % chunks * 16, column = line * LINE_SIZE + within;
    int row = lane_id() / chunks;
    if (FUSES_WORDS) {
        fuse_line(job, at, top + row, column, exchange + row * LINE_PITCH + within);
        return;
    }
    uint4 upcoming = residual_chunk(job, at, top + row, column);
    bar_warp_sync();
    NOT_UNROLLED for (; row < 16; row += step) {
        __local uint4 *place = SHARED_AT(uint4, exchange + row * LINE_PITCH + within);
        const sixteen_codes residual = {upcoming};
        if (row + step < 16) upcoming = residual_chunk(job, at, top + row + step, column);
        sixteen_codes codes = {*place};
        UNROLLED for (int i = 0; i < 8; i++)
            codes.pairs[i] = post_ops_with(&job->stage.post, codes.pairs[i], residual.pairs[i]);
        *place = codes.all;
    }
}
#else
#define post_ops_in_line(job, at, top, line, exchange)
#endif
