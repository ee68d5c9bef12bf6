/* float32 on NVIDIA's fused multiply-add, with operands that come by asynchronous copies.
 *
 * Four warps, 2 x 2, share a 128 x 128 tile, and two groups share a multiprocessor, so that one
 * works while the other waits. A lane holds two runs of 4 rows, 32 apart, by four runs of 4
 * columns, 16 apart. Each of two ring slots has 16 values of k from a and then from b, with k as
 * the slow axis of both. That keeps each operand's register in one bank from step to step, so that
 * ptxas can put its sums in the other. A clash of banks costs a whole cycle. */
#include "arch/nvidia/ampere.h"
#include "matmul/product.h"

#define DEPTH 16
#define PITCH 528 /* 128 floats, and 4 more against conflicts in shared memory */
#define OPERAND_SIZE (DEPTH * PITCH)
#define SLOT_SIZE (2 * OPERAND_SIZE)
#define SHARED_SIZE 33792

/* Where a lane's next copies come from. */
typedef struct {
    __global const uchar *place;
    int pitch;
    int depth_left;
    int further_lines; /* of its 7, that exist */
} source;

/* For an operand whose lines run along k. A warp turns 4 lines by 8 values at a time. */
INLINE int own_line(void) { return (int)get_local_id(0) / 8; }
INLINE int own_step(void) { return (int)get_local_id(0) % 8; }

INLINE source lines_from(__global const uchar *line, int pitch, int depth, int lines) {
    const source from = {line + 4 * own_step(), pitch, depth - own_step(),
                         max(lines - 1 - own_line(), 0) / 16};
    return from;
}

INLINE void request_lines(uint to, source *from) {
    UNROLLED for (int i = 0; i < 8; i++) {
        __global const uchar *line =
            from->place + (long)(16 * min(i, from->further_lines)) * from->pitch;
        UNROLLED for (int step = 0; step < DEPTH; step += 8) {
            cp_async_4(to + (own_step() + step) * PITCH + 4 * (own_line() + 16 * i),
                       line + 4 * step, step < from->depth_left);
        }
    }
    from->place += 4 * DEPTH;
    from->depth_left -= DEPTH;
}

INLINE source source_of_b(const product *job, tile at) {
    if (!B_BY_ROWS)
        return lines_from(b_column(job, at, own_line()), job->b_depth, job->depth,
                          job->columns - at.column);
    const int column = 4 * (at.column + 4 * lane_id());
    const source from = {b_row(job, at, warp_id()) + column, job->b_depth,
                         column < job->b_depth ? job->depth - warp_id() : 0, 0};
    return from;
}

/* A warp copies one row of the tile at a time. */
INLINE void request_rows(uint to, source *from) {
    UNROLLED for (int step = 0; step < DEPTH; step += 4) {
        cp_async_16(to + (warp_id() + step) * PITCH + 16 * lane_id(), from->place,
                    step < from->depth_left);
        from->place += 4 * (long)from->pitch;
    }
    from->depth_left -= DEPTH;
}

INLINE void request_slot(uint slot, source *a, source *b) {
    request_lines(slot, a);
    if (B_BY_ROWS) {
        request_rows(slot + OPERAND_SIZE, b);
    } else {
        request_lines(slot + OPERAND_SIZE, b);
    }
    cp_async_commit_group();
}

typedef struct {
    float rows[8], columns[16];
} factors;

INLINE void load_factors(factors *loaded, uint a, uint b, int step) {
    UNROLLED for (int i = 0; i < 2; i++)
        ld_shared_v4_f32(loaded->rows + 4 * i, a + step * PITCH + 128 * i);
    UNROLLED for (int j = 0; j < 4; j++)
        ld_shared_v4_f32(loaded->columns + 4 * j, b + step * PITCH + 64 * j);
}

/* Going to and fro, each product shares a register with the one before, and need not read it. */
INLINE void add_products(float sums[8][16], const factors *of) {
    UNROLLED for (int i = 0; i < 128; i++) {
        const int column = i / 8, row = column % 2 ? 7 - i % 8 : i % 8;
        sums[row][column] = fma(of->rows[row], of->columns[column], sums[row][column]);
    }
}

INLINE void multiply_slot(float sums[8][16], uint a, uint b) {
    factors even, odd;
    load_factors(&even, a, b, 0);
    _Pragma("unroll 4") for (int step = 0; step < DEPTH; step += 2) {
        load_factors(&odd, a, b, step + 1);
        add_products(sums, &even);
        load_factors(&even, a, b, min(step + 2, DEPTH - 1));
        add_products(sums, &odd);
    }
}

/* Sums pass through shared memory, so that one copy of the epilogue serves them all. They go one by
 * one, since a wider store would dictate their registers. */
INLINE void finish_tile(const product *job, tile at, float sums[8][16], uint own, int row,
                        int column) {
    UNROLLED for (int run = 0; run < 2; run++) {
        UNROLLED for (int i = 0; i < 64; i++)
            st_shared_f32(own + 16 * GROUP * (i / 4) + 4 * (i % 4), sums[4 * run + i / 16][i % 16]);
        NOT_UNROLLED for (int i = 0; i < 16; i++) {
            const int down = row + 32 * run + i / 4, across = column + i % 4 * 16;
            const row_terms for_row = row_terms_at(job, at, down);
            const column_terms for_columns = column_terms_at(job, at, across);
            finish_at(job, at, down, across, &for_row, &for_columns,
                      ld_shared_v4(own + 16 * GROUP * i));
        }
    }
}

KERNEL run(PRODUCT) {
    uint shared;
    DECLARE_SHARED(shared, SHARED_SIZE);
    const product job = THIS_PRODUCT;
    const tile at = tile_at(&job, (long)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int row = warp_id() / 2 * 64 + lane_id() / 4 * 4,
              column = warp_id() % 2 * 64 + lane_id() % 4 * 4;

    float sums[8][16];
    UNROLLED for (int i = 0; i < 128; i++)
        sums[i / 16][i % 16] = 0;
    source a = lines_from(a_row(&job, at, own_line()), job.a_depth, job.depth, job.rows - at.row);
    source b = source_of_b(&job, at);
    request_slot(shared, &a, &b);
    uint slot = 0;
    NOT_UNROLLED for (int k = 0; k < job.depth; k += DEPTH, slot ^= SLOT_SIZE) {
        CP_ASYNC_WAIT_GROUP(0);
        barrier(CLK_LOCAL_MEM_FENCE);
        request_slot(shared + (slot ^ SLOT_SIZE), &a, &b);
        multiply_slot(sums, shared + slot + 4 * row, shared + slot + OPERAND_SIZE + 4 * column);
    }
    CP_ASYNC_WAIT_GROUP(0);
    barrier(CLK_LOCAL_MEM_FENCE);
    finish_tile(&job, at, sums, shared + 16 * (int)get_local_id(0), row, column);
}
