/* Convolution of codes on Hopper's tensor cores, which gathers its patches straight into shared
 * memory. a is the image, whose channels are a multiple of 16; b's layout is contiguous columns.
 *
 * Convolutions are narrow and shallow, so much of their time goes on the epilogue. Tiles are 128
 * pixels by 64 or 128 filters, small enough that groups share a multiprocessor and cover each
 * other's waits. Filters enter shared memory in an order that leaves each lane 8 neighbouring ones.
 */
#include "conv/image.h"
#include "matmul/product.h"
#include "nvidia/ampere.h"
#include "nvidia/hopper.h"

#define STAGES 3
#define STAGE_DEPTH 128
#define A_SIZE (TILE_ROWS * STAGE_DEPTH)
#define STAGE_SIZE (A_SIZE + TILE_COLUMNS * STAGE_DEPTH)
#define SUMS (TILE_COLUMNS / 2)
#if TILE_COLUMNS == 64
#define SHARED_SIZE 74752
#define RESIDENT_GROUPS 3
#define WGMMA wgmma_64x64x32
#else
#define SHARED_SIZE 99328
#define RESIDENT_GROUPS 2
#define WGMMA wgmma_64x128x32
#endif

/* An item copies one chunk of 16 bytes from every 32nd line. */
INLINE int own_line(void) { return (int)get_local_id(0) / 8; }
INLINE int own_chunk(void) { return (int)get_local_id(0) % 8; }

typedef struct {
    __global const uchar *pixels[TILE_ROWS / 32];
    int2 corners[TILE_ROWS / 32];
    int2 tap;
    int channel; /* of its next chunk */
} gatherer;

INLINE void settle(gatherer *from, const geometry *shape, int channels) {
    for (; !POINTWISE && from->channel >= channels; from->channel -= channels) {
        from->tap =
            from->tap.y + 1 < shape->taps.y ? from->tap + (int2)(0, 1) : (int2)(from->tap.x + 1, 0);
    }
}

INLINE gatherer gatherer_for(const product *job, const geometry *shape, tile at) {
    gatherer from;
    UNROLLED for (int i = 0; i < TILE_ROWS / 32; i++) {
        const int pixel = row_within(job, at, 32 * i + own_line());
        const patch own = patch_of(shape, pixel);
        from.corners[i] = own.corner;
        from.pixels[i] =
            job->a +
            (POINTWISE ? pixel : pixel_index(own.image, own.corner, shape->size)) * job->a_depth;
    }
    from.tap = 0;
    from.channel = 16 * own_chunk();
    settle(&from, shape, job->a_depth);
    return from;
}

/* What lies beyond the last tap meets zeros in b, so it is left as it is. */
INLINE void request_patches(uint to, gatherer *from, const geometry *shape, int channels,
                            int padding) {
    const int2 moved = POINTWISE ? (int2)(0) : from->tap * shape->dilation;
    const long offset = pixel_index(0, moved, shape->size) * channels + from->channel;
    if (POINTWISE ? from->channel < channels : from->tap.x < shape->taps.x) {
        UNROLLED for (int i = 0; i < TILE_ROWS / 32; i++) {
            if (POINTWISE || is_within(from->corners[i] + moved, shape->size)) {
                copy_async(to + 32 * STAGE_DEPTH * i, from->pixels[i] + offset, true);
            } else {
                fill_shared_quad(to + 32 * STAGE_DEPTH * i, padding);
            }
        }
    }
    from->channel += STAGE_DEPTH;
    settle(from, shape, channels);
}

/* Of every 32 lines, lane q of a quad gets 2q and 2q + 1 of each 8. */
INLINE int filter_on(int line) { return line % 8 / 2 * 8 + line / 8 * 2 + line % 2; }

INLINE void request_filters(uint to, const product *job, tile at, int k) {
    const bool wanted = k < job->b_depth;
    UNROLLED for (int i = 0; i < TILE_COLUMNS / 32; i++) {
        copy_async(to + 32 * STAGE_DEPTH * i,
                   b_column(job, at, 32 * i + filter_on(own_line())) + (wanted ? k : 0), wanted);
    }
}

INLINE void request_stage(uint shared, int step, const product *job, tile at, gatherer *from,
                          const geometry *shape, int padding) {
    const uint to = shared + step % STAGES * STAGE_SIZE + own_line() * STAGE_DEPTH +
                    (own_chunk() ^ own_line() % 8) * 16;
    if (step * STAGE_DEPTH < job->depth) {
        request_patches(to, from, shape, job->a_depth, padding);
        request_filters(to + A_SIZE, job, at, step * STAGE_DEPTH + 16 * own_chunk());
    }
    commit_copies();
}

INLINE void finish_tile(const product *job, tile at, const int sums[SUMS]) {
    const int top = 16 * warp_id() + lane_id() / 4;
    const row_terms upper = row_terms_at(job, at, top);
    row_terms lower = row_terms_at(job, at, top + 8);
    lower.zero_point = upper.zero_point; /* so that the two share their terms */
    UNROLLED for (int block = 0; block < TILE_COLUMNS / 32; block++) {
        const int column = 32 * block + lane_id() % 4 * 8;
        if (at.column + column >= job->columns) break;
        const column_terms columns = column_terms_at(job, at, column);
        const int16 held = vload16(block, sums);
        finish_at(job, at, top, column, &upper, &columns, held.s014589cd);
        finish_at(job, at, top + 8, column, &lower, &columns, held.s2367abef);
    }
}

KERNEL run(PRODUCT, IMAGE, PARAMETER(padding)) {
    KEEP_GROUPS_RESIDENT(RESIDENT_GROUPS);
    uint shared;
    DECLARE_LARGE_SHARED(shared, SHARED_SIZE);
    shared = (shared + 1023) & ~1023u;
    const product job = THIS_PRODUCT;
    const geometry shape = THIS_IMAGE;
    const uint across = divide_up(job.columns, TILE_COLUMNS), index = (uint)get_group_id(0);
    const tile at = {0, 0, 0, index / across * TILE_ROWS, index % across * TILE_COLUMNS};
    const int padding = as_int(value_at_uchar(PARAMETER_OF(padding), 0) * 0x01010101u);

    gatherer from = gatherer_for(&job, &shape, at);
    UNROLLED for (int step = 0; step < STAGES - 1; step++)
        request_stage(shared, step, &job, at, &from, &shape, padding);
    int sums[SUMS];
    UNROLLED for (int i = 0; i < SUMS; i++)
        sums[i] = 0;
    NOT_UNROLLED for (int step = 0; step * STAGE_DEPTH < job.depth; step++) {
        const uint stage = shared + step % STAGES * STAGE_SIZE;
        const ulong a = matrix_descriptor(stage + warp_id() / 4 * 64 * STAGE_DEPTH, 16);
        const ulong b = matrix_descriptor(stage + A_SIZE, 16);
        WAIT_FOR_COPIES(1);
        publish_to_copy_engine();
        barrier(CLK_LOCAL_MEM_FENCE);
        wgmma_fence();
        UNROLLED for (int part = 0; part < STAGE_DEPTH; part += 32)
            WGMMA(sums, a + part / 16, b + part / 16);
        wgmma_commit();
        request_stage(shared, step + STAGES - 1, &job, at, &from, &shape, padding);
        WGMMA_WAIT(0);
    }
    UNROLLED for (int i = 0; i < SUMS; i += 16)
        wgmma_settle_16(sums + i);
    finish_tile(&job, at, sums);
}
