/* The product of codes or of floats on tensor cores from Ampere on. b's columns are contiguous.
 *
 * Eight warps, 2 x 4, share a 128 x 128 tile. Three ring slots of 64 bytes of k are in shared
 * memory or on their way there. A ring slot is 128 lines of a and then 128 of b, each of four
 * 16-byte chunks whose order is swizzled so that eight lines of one chunk cover all banks.
 *
 * With PLANE_ROWS, the lines of a row's two planes hold its first and its second 32 int16 codes. */
#pragma once
#include "arch/nvidia/ampere.h"
#include "matmul/nvidia/fragments.h"

#define RING_SLOTS 3
#define SLOT_DEPTH 64
#define SLOT_SIZE 16384
#define SHARED_SIZE 49152

INLINE uint chunk_at(uint slot, int line, int chunk) {
    return slot + line * SLOT_DEPTH + (chunk ^ (line >> 1 & 3)) * 16;
}

#ifdef PLANE_ROWS
/* Four lines are read together, two chunks of each. */
INLINE uint codes_at(uint slot, int line, int chunk) {
    return slot + line * SLOT_DEPTH + (chunk ^ (line & 2)) * 16;
}

INLINE void request_a(const product *job, tile at, uint slot, int line, int chunk, int first_k) {
    const int k = first_k + line / 8 % 2 * 32 + chunk * 8;
    const bool wanted = k < job->a_depth;
    cp_async_16(codes_at(slot, line, chunk), a_row(job, at, line) + (wanted ? PLANES * k : 0),
                wanted);
}

INLINE uint4 load_a(uint slot, int first_line, int chunk) {
    const int line = first_line + 4 * chunk + lane_id() / 4, within = lane_id() % 4;
    const uint place = slot + within % 2 * 8;
    return (uint4)(planes_of_four(ld_shared_v2(codes_at(place, line, within / 2))),
                   planes_of_four(ld_shared_v2(codes_at(place, line, within / 2 + 2))));
}
#else
INLINE void request_a(const product *job, tile at, uint slot, int line, int chunk, int first_k) {
    const int k = first_k + chunk * 16;
    const bool wanted = k < job->a_depth;
    cp_async_16(chunk_at(slot, line, chunk), a_row(job, at, line) + (wanted ? k : 0), wanted);
}

INLINE uint4 load_a(uint slot, int first_line, int chunk) {
    return ldmatrix_x4(chunk_at(slot, first_line + lane_id() % 16, chunk + lane_id() / 16));
}
#endif

INLINE void request_slot(const product *job, tile at, uint shared, int step) {
    const uint slot = shared + step % RING_SLOTS * SLOT_SIZE;
    const int chunk = (int)get_local_id(0) % 4, k = step * SLOT_DEPTH + chunk * 16;
    const bool wanted = k < job->a_depth;
    UNROLLED for (int half_tile = 0; half_tile < 2; half_tile++) {
        const int line = half_tile * 64 + (int)get_local_id(0) / 4;
        request_a(job, at, slot, line, chunk, step * SLOT_DEPTH);
        cp_async_16(chunk_at(slot, TILE_ROWS + line, chunk),
                    b_column(job, at, line) + (wanted ? k : 0), wanted);
    }
    cp_async_commit_group();
}

INLINE void multiply_slot(int sums[64], uint slot, int row, int column) {
    const int lane = lane_id();
    UNROLLED for (int chunk = 0; chunk < 4; chunk += 2) {
        const int b_line = TILE_ROWS + column + lane / 16 * 8 + lane % 8;
        const uint4 left = ldmatrix_x4(chunk_at(slot, b_line, chunk + lane / 8 % 2));
        const uint4 right = ldmatrix_x4(chunk_at(slot, b_line + 16, chunk + lane / 8 % 2));
        UNROLLED for (int block = 0; block < 4; block++) {
            const uint4 a = load_a(slot, row + 16 * block, chunk);
            mma_sync(&sums[16 * block], a, left.lo);
            mma_sync(&sums[16 * block + 4], a, left.hi);
            mma_sync(&sums[16 * block + 8], a, right.lo);
            mma_sync(&sums[16 * block + 12], a, right.hi);
        }
    }
}

KERNEL run(PRODUCT) {
    uint shared;
    DECLARE_SHARED(shared, SHARED_SIZE);
    const product job = THIS_PRODUCT;
    const tile at = tile_at(&job, (long)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int row = warp_id() / 4 * 64, column = warp_id() % 4 * 32;

    int sums[64];
    UNROLLED for (int i = 0; i < 64; i++)
        sums[i] = 0;
    request_slot(&job, at, shared, 0);
    request_slot(&job, at, shared, 1);
    const int steps = divide_up(job.a_depth, SLOT_DEPTH);
    NOT_UNROLLED for (int step = 0; step < steps; step++) {
        CP_ASYNC_WAIT_GROUP(1);
        barrier(CLK_LOCAL_MEM_FENCE);
        request_slot(&job, at, shared, step + 2);
        multiply_slot(sums, shared + step % RING_SLOTS * SLOT_SIZE, row, column);
    }
    CP_ASYNC_WAIT_GROUP(0);
    barrier(CLK_LOCAL_MEM_FENCE);

    /* Two blocks leave the registers at once, which makes room for the stage of wide sums. */
    const uint exchange = shared + warp_id() * 2 * EXCHANGE_SIZE;
    stash_fragments(exchange, sums);
    stash_fragments(exchange + EXCHANGE_SIZE, sums + 16);
    const column_terms columns = column_terms_at(&job, at, column + exchanged_column());
    NOT_UNROLLED for (int block = 0; block < 4; block++) {
        row_terms rows[4];
        load_block_rows(&job, at, row + 16 * block, rows);
        if (block == 2) {
            stash_fragments(exchange, sums + 32);
            stash_fragments(exchange + EXCHANGE_SIZE, sums + 48);
        }
        finish_block(&job, at, exchange + block % 2 * EXCHANGE_SIZE, row + 16 * block, column, rows,
                     &columns);
    }
}
