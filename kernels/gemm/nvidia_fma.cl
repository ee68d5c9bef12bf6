/* float32 on NVIDIA's fused multiply-add, fed by asynchronous copies. b's rows are contiguous.
 *
 * Four warps, 2 x 2, share a 128 x 128 tile, and two groups share a multiprocessor, so that one
 * works while the other waits. A lane holds 8 rows, 8 apart, by 4 runs of 4 columns, 16 apart. A
 * stage has 16 values of k: the tile's rows of a, padded against bank conflicts, and then b's. */
#include "matmul/product.h"
#include "nvidia/ampere.h"

#define DEPTH 16
#define A_PITCH 80
#define B_PITCH (4 * TILE_COLUMNS)
#define A_SIZE (TILE_ROWS * A_PITCH)
#define STAGE_SIZE (A_SIZE + DEPTH * B_PITCH)
#define SHARED_SIZE 36864
#define COPIES 4 /* of 16 bytes, by each lane from each operand */

#ifndef INNER
#define INNER 4
#endif
#define PRAGMA(x) _Pragma(#x)
#define UNROLL_BY(n) PRAGMA(unroll n)

/* Where a lane's next copies come from. */
typedef struct {
    __global const uchar *a[COPIES], *b;
    int a_left, b_left; /* bytes in a's rows, and rows of b */
} sources;

INLINE sources first_sources(const product *job, tile at) {
    const int item = (int)get_local_id(0), column = 4 * (at.column + 4 * lane_id());
    sources from;
    UNROLLED for (int i = 0; i < COPIES; i++)
        from.a[i] = a_row(job, at, 32 * i + item / 4) + item % 4 * 16;
    from.b = b_row(job, at, warp_id()) + column;
    from.a_left = job->a_depth - item % 4 * 16;
    from.b_left = column < job->b_depth ? job->depth - warp_id() : 0;
    return from;
}

INLINE void request_stage(uint stage, sources *from, long b_pitch) {
    const int item = (int)get_local_id(0);
    UNROLLED for (int i = 0; i < COPIES; i++) {
        copy_async(stage + (32 * i + item / 4) * A_PITCH + item % 4 * 16, from->a[i],
                   from->a_left > 0);
        copy_async(stage + A_SIZE + 4 * i * B_PITCH + 16 * item, from->b, from->b_left > 4 * i);
        from->a[i] += 4 * DEPTH;
        from->b += 4 * b_pitch;
    }
    from->a_left -= 4 * DEPTH;
    from->b_left -= DEPTH;
    commit_copies();
}

INLINE void multiply_stage(float4 sums[8][4], uint a, uint b) {
    UNROLL_BY(INNER) for (int quad = 0; quad < DEPTH; quad += 4) {
        float rows[8][4];
        UNROLLED for (int i = 0; i < 8; i++) {
            const float4 loaded = as_float4(load_shared_quad(a + 8 * i * A_PITCH + 4 * quad));
            rows[i][0] = loaded.x;
            rows[i][1] = loaded.y;
            rows[i][2] = loaded.z;
            rows[i][3] = loaded.w;
        }
        UNROLLED for (int step = 0; step < 4; step++) {
            UNROLLED for (int j = 0; j < 4; j++) {
                const float4 columns =
                    as_float4(load_shared_quad(b + (quad + step) * B_PITCH + 64 * j));
                UNROLLED for (int i = 0; i < 8; i++)
                    sums[i][j] = fma((float4)(rows[i][step]), columns, sums[i][j]);
            }
        }
    }
}

/* Sums pass through shared memory, two rows of each lane at a time, so that one copy of the
 * epilogue serves them all. */
INLINE void finish_tile(const product *job, tile at, float4 sums[8][4], uint own, int row,
                        int column) {
    UNROLLED for (int half_tile = 0; half_tile < 2; half_tile++) {
        UNROLLED for (int i = 0; i < 16; i++) {
            store_shared_quad(own + 16 * GROUP * i, as_int4(sums[4 * half_tile + i / 4][i % 4]));
        }
        NOT_UNROLLED for (int i = 0; i < 16; i++) {
            const int down = row + 32 * half_tile + i / 4 * 8, across = column + i % 4 * 16;
            const row_terms for_row = row_terms_at(job, at, down);
            const column_terms for_columns = column_terms_at(job, at, across);
            finish_at(job, at, down, across, &for_row, &for_columns,
                      load_shared_quad(own + 16 * GROUP * i));
        }
    }
}

KERNEL run(PRODUCT) {
    uint shared;
    DECLARE_SHARED(shared, SHARED_SIZE);
    const product job = THIS_PRODUCT;
    const tile at = tile_at(&job, (long)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int row = warp_id() / 2 * 64 + lane_id() / 4,
              column = warp_id() % 2 * 64 + lane_id() % 4 * 4;

    float4 sums[8][4];
    UNROLLED for (int i = 0; i < 32; i++)
        sums[i / 4][i % 4] = 0;
    sources from = first_sources(&job, at);
    request_stage(shared, &from, job.b_depth);
    uint stage = 0;
    NOT_UNROLLED for (int k = 0; k < job.depth; k += DEPTH, stage ^= STAGE_SIZE) {
        WAIT_FOR_COPIES(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        request_stage(shared + (stage ^ STAGE_SIZE), &from, job.b_depth);
        multiply_stage(sums, shared + stage + row * A_PITCH, shared + stage + A_SIZE + 4 * column);
    }
    WAIT_FOR_COPIES(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_tile(&job, at, sums, shared + 16 * (int)get_local_id(0), row, column);
}
