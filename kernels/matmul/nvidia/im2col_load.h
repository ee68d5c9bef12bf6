/* The producer for implicit GEMM: it fills the ring with rows of a convolution's im2col matrix,
 * straight from the image, so that the matrix is never written to memory. It uses asynchronous
 * copies. An item copies one chunk of 16 bytes from every 16th line.
 *
 * a is the image, whose channels are a multiple of 16. Places in it count chunks, and wrap where a
 * corner is outside. With PLANE_ROWS, an item copies from every 8th line of one of the boxes. */
#pragma once
#include "arch/nvidia/ampere.h"
#include "arch/nvidia/dependent_launch.h"
#include "conv/image.h"
#include "matmul/nvidia/ring.h"

#define PRODUCER_ITEMS 128
#define OWN_ROWS (TILE_ROWS / 16)
#define PRODUCER_PARAMETERS , IMAGE, PARAMETER(padding), long a_size
#define PRODUCER_ARGUMENTS \
    , image_sizes, image_filter, image_steps, padding_buffer, padding_place, a_size

INLINE int own_line(void) { return (int)get_local_id(0) / 8; }
INLINE int own_chunk(void) { return (int)get_local_id(0) % 8; }

INLINE int own_box(void) { return PLANES > 1 ? own_line() / 8 : 0; }

typedef struct {
    uint places[OWN_ROWS];
    int2 corners[OWN_ROWS];
    int2 tap;
    int channel; /* of its next chunk */
} im2col_iterator;

/* Pixels beyond the image are copied from here like any other. */
INLINE void write_padding(__global uchar *scratch, parameter padding) {
#ifdef PLANE_ROWS
    ((__global ushort *)scratch)[get_local_id(0)] = value_at_ushort(padding, 0);
#else
    scratch[get_local_id(0)] = value_at_uchar(padding, 0);
#endif
    fence_acq_rel_gpu();
    bar_sync_warpgroup();
}

/* The eight lanes that share their rows find one receptive field each. */
INLINE im2col_iterator im2col_iterator_for(const product *job, const geometry *shape, unit own) {
    const int pixel = RESULT_ROW(own.at.row + 16 * own_chunk() + own_line());
    const receptive_field found = receptive_field_of(shape, min(pixel, RESULT_ROWS(job) - 1));
    const uint place =
        (uint)pixel_index(found.image, found.corner, shape->size) * PLANES * (job->a_depth / 16);
    im2col_iterator from;
    UNROLLED for (int i = 0; i < OWN_ROWS; i++) {
        const int lane = lane_id() / 8 * 8 + i;
        from.places[i] = (uint)shfl_idx((int)place, lane);
        from.corners[i] = (int2)(shfl_idx(found.corner.x, lane), shfl_idx(found.corner.y, lane));
    }
    const uint k = own.first + (SLOT_DEPTH * own_box() + 16 * own_chunk()) / PLANES;
    const uint tap = k / (uint)job->a_depth;
    from.tap = (int2)(tap / (uint)shape->taps.y, tap % (uint)shape->taps.y);
    from.channel = (int)(k - tap * job->a_depth);
    return from;
}

/* What lies beyond the last tap meets zeros in b, so it is left as it is. */
INLINE void request_im2col(uint to, im2col_iterator *from, const product *job,
                           const geometry *shape, __global const uchar *padding) {
    const int2 moved = from->tap * shape->dilation;
    const uint offset = (uint)pixel_index(0, moved, shape->size) * PLANES * (job->a_depth / 16) +
                        from->channel / (16 / PLANES);
    if (from->tap.x < shape->taps.x) {
        UNROLLED for (int i = 0; i < OWN_ROWS; i++) {
            const bool within = is_within(from->corners[i] + moved, shape->size);
            cp_async_16(to + 16 / PLANES * SLOT_DEPTH * i,
                        within ? job->a + 16ul * (from->places[i] + offset)
                               : padding + 16 * own_chunk(),
                        true);
        }
    }
    NOT_UNROLLED for (from->channel += SLOT_DEPTH; from->channel >= job->a_depth;
                      from->channel -= job->a_depth) {
        const bool ends_row = from->tap.y + 1 == shape->taps.y;
        from->tap = ends_row ? (int2)(from->tap.x + 1, 0) : from->tap + (int2)(0, 1);
    }
}

/* What lies beyond b becomes zeros. */
INLINE void request_filters(uint to, const product *job, tile at, int k) {
    const int left = k < job->b_depth ? job->columns - at.column - own_line() : 0;
    __global const uchar *from = b_column(job, at, own_line()) + k;
    UNROLLED for (int line = 0; line < TILE_COLUMNS; line += 16, from += 16L * job->b_depth)
        cp_async_16(to + line * SLOT_DEPTH, from, line < left);
}

INLINE void produce(const product *job, const division *work, uint shared,
                    __global uchar *scratch PRODUCER_PARAMETERS) {
    const geometry shape = THIS_IMAGE;
    const uint place = own_line() * SLOT_DEPTH + (own_chunk() ^ own_line() % 8) * 16;
    griddepcontrol_wait();
    write_padding(scratch, PARAMETER_OF(padding));
    uint turn = 0;
    FOR_EACH_UNIT (index, work, 0, 1) {
        const unit own = unit_at(job, work, index);
        im2col_iterator im2col = im2col_iterator_for(job, &shape, own);
        NOT_UNROLLED for (int k = own.first; k < own.end; k += SLOT_DEPTH, turn++) {
            const uint to = ring_slot_of(shared, turn) + place;
            mbarrier_wait(emptied(shared, turn), lap_parity(turn) ^ 1);
            request_im2col(to + own_box() * (A_BOX_SIZE - 8 * SLOT_DEPTH), &im2col, job, &shape,
                           scratch);
            request_filters(to + A_SIZE, job, own.at, k + 16 * own_chunk());
            cp_async_mbarrier_arrive(filled(shared, turn));
        }
    }
    cp_async_wait_all();
}
