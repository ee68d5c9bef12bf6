/* The product of codes or of float16 on Hopper's warpgroup tensor cores. k is counted in bytes.
 *
 * One group stays on each multiprocessor and works through 128 x 256 tiles. Its first warpgroup is
 * the producer: one lane keeps a ring of stages full, through the tensor copy engine, and runs
 * ahead into the next tile during an epilogue. The other two each multiply 64 of the tile's rows.
 */
#pragma once
#include "nvidia/fragments.h"
#include "nvidia/hopper.h"

#define STAGES 4
#define STAGE_DEPTH 128
#define A_SIZE (TILE_ROWS * STAGE_DEPTH)
#define STAGE_SIZE (A_SIZE + TILE_COLUMNS * STAGE_DEPTH)
#define CONSUMER_WARPS 8

/* Offsets in shared memory. The stages come first. */
#define EXCHANGES (STAGES * STAGE_SIZE)
#define DRAFT_MAPS (EXCHANGES + CONSUMER_WARPS * EXCHANGE_SIZE)
#define BARRIERS (DRAFT_MAPS + 256)
#define SHARED_SIZE 218624
#if BARRIERS + 16 * STAGES + 1024 > SHARED_SIZE
#error "the stages do not fit"
#endif

/* Producer and consumers count their turns on the ring alike. */
INLINE uint stage_of(uint shared, uint turn) { return shared + turn % STAGES * STAGE_SIZE; }
INLINE uint filled(uint shared, uint turn) { return shared + BARRIERS + turn % STAGES * 16; }
INLINE uint emptied(uint shared, uint turn) { return filled(shared, turn) + 8; }
INLINE uint lap_parity(uint turn) { return turn / STAGES & 1; }

#define FOR_EACH_OWN_TILE(index, job) \
    NOT_UNROLLED for (long index = (long)get_group_id(0); \
                      index < tile_count(job, TILE_ROWS, TILE_COLUMNS); \
                      index += (long)get_num_groups(0))

/* With B_BY_ROWS, a stage of b is four boxes side by side, each of 64 columns by 64 values of k. */
#define B_BOXES (B_BY_ROWS ? 4 : 1)
#define B_BOX_LINES (TILE_COLUMNS / B_BOXES)
#define B_BOX_SIZE (128 * B_BOX_LINES)
#define B_BYTES_PER_BYTE_OF_K (B_BY_ROWS ? 64 : 1)

INLINE int3 corner_of_b(tile at, int k, int box) {
    return B_BY_ROWS ? (int3)(2 * at.column + 128 * box, k / 2, at.b_batch)
                     : (int3)(k, at.column, at.b_batch);
}

INLINE void produce(const product *job, uint shared, __global uchar *maps) {
    make_tensor_map(maps, shared + DRAFT_MAPS, job->a,
                    (int3)(job->a_depth, job->rows, job->a_matrices), TILE_ROWS);
    make_tensor_map(maps + 128, shared + DRAFT_MAPS + 128, job->b,
                    (int3)(job->b_depth, B_BY_ROWS ? job->depth : job->columns, job->b_matrices),
                    B_BOX_LINES);
    if (lane_id() != 0) return;
    uint turn = 0;
    FOR_EACH_OWN_TILE (index, job) {
        const tile at = tile_at(job, index, TILE_ROWS, TILE_COLUMNS);
        NOT_UNROLLED for (int k = 0; k < job->a_depth; k += STAGE_DEPTH, turn++) {
            barrier_wait(emptied(shared, turn), lap_parity(turn) ^ 1);
            barrier_expect_bytes(filled(shared, turn), STAGE_SIZE);
            request_box(stage_of(shared, turn), maps, (int3)(k, at.row, at.a_batch),
                        filled(shared, turn));
            UNROLLED for (int box = 0; box < B_BOXES; box++) {
                request_box(stage_of(shared, turn) + A_SIZE + box * B_BOX_SIZE, maps + 128,
                            corner_of_b(at, k, box), filled(shared, turn));
            }
        }
    }
}

INLINE void hand_back(uint shared, uint turn) {
    if (lane_id() == 0) barrier_arrive(emptied(shared, turn));
}

/* A stage is handed back once the products of the next one are under way. */
INLINE void multiply_tile(int sums[128], uint shared, int depth, int first_row, uint *turn) {
    NOT_UNROLLED for (int k = 0; k < depth; k += STAGE_DEPTH, ++*turn) {
        const ulong a = matrix_descriptor(stage_of(shared, *turn) + first_row * STAGE_DEPTH, 16);
        const ulong b =
            matrix_descriptor(stage_of(shared, *turn) + A_SIZE, B_BY_ROWS ? B_BOX_SIZE : 16);
        barrier_wait(filled(shared, *turn), lap_parity(*turn));
        wgmma_fence();
        UNROLLED for (int part = 0; part < STAGE_DEPTH; part += 32) {
            wgmma_64x256x32(sums, a + part / 16, b + part * B_BYTES_PER_BYTE_OF_K / 16,
                            part > 0 || k > 0);
        }
        wgmma_commit();
        WGMMA_WAIT(1);
        if (k > 0) hand_back(shared, *turn - 1);
    }
    WGMMA_WAIT(0);
    wgmma_settle(sums);
    hand_back(shared, *turn - 1);
}

INLINE void consume(const product *job, uint shared) {
    const int warp = warp_id() - 4, row = 16 * warp;
    const uint exchange = shared + EXCHANGES + warp * EXCHANGE_SIZE;
    int sums[128];
    UNROLLED for (int i = 0; i < 128; i++)
        sums[i] = 0;
    uint turn = 0;
    FOR_EACH_OWN_TILE (index, job) {
        const tile at = tile_at(job, index, TILE_ROWS, TILE_COLUMNS);
        row_terms rows[4];
        load_block_rows(job, at, row, rows);
        column_terms upcoming = column_terms_at(job, at, exchanged_column());
        multiply_tile(sums, shared, job->a_depth, warp / 4 * 64, &turn);
        if (at.row + row >= job->rows) continue;
        NOT_UNROLLED for (int block = 0; block < TILE_COLUMNS / 32; block++) {
            const column_terms columns = upcoming;
            upcoming = column_terms_at(job, at, 32 * (block + 1) + exchanged_column());
            stash_block(exchange, sums, TILE_COLUMNS / 32, block);
            finish_block(job, at, exchange, row, 32 * block, rows, &columns);
        }
    }
}

KERNEL run(PRODUCT, OUTPUT(uchar, tensor_maps)) {
    uint shared;
    DECLARE_LARGE_SHARED(shared, SHARED_SIZE);
    shared = (shared + 1023) & ~1023u;
    const product job = THIS_PRODUCT;
    if (get_local_id(0) == 0) {
        UNROLLED for (uint stage = 0; stage < STAGES; stage++) {
            barrier_init(filled(shared, stage), 1);
            barrier_init(emptied(shared, stage), CONSUMER_WARPS);
        }
        publish_to_copy_engine();
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (warp_id() < 4) {
        GIVE_UP_REGISTERS(40);
        if (warp_id() == 0) produce(&job, shared, TENSOR(tensor_maps) + get_group_id(0) * 256);
    } else {
        TAKE_REGISTERS(232);
        consume(&job, shared);
    }
}
