/* Fills the ring with asynchronous copies of 16 bytes. That needs no tensor map, so it starts
 * sooner, and with GATHERS it takes a convolution's patches from the image where they lie. An item
 * copies one chunk of every 16th line. */
#pragma once
#include "conv/image.h"
#include "nvidia/ampere.h"
#include "nvidia/ring.h"

#define FEEDERS 128
#define OWN_ROWS (TILE_ROWS / 16)

INLINE int own_line(void) { return (int)get_local_id(0) / 8; }
INLINE int own_chunk(void) { return (int)get_local_id(0) % 8; }

/* `left` lines and `depth` bytes of each are left in the matrix. The rest become zeros. */
INLINE void request_lines(uint to, int lines, __global const uchar *from, int pitch, int left,
                          int depth) {
    left = 16 * own_chunk() < depth ? left - own_line() : 0;
    from += (long)own_line() * pitch + 16 * own_chunk();
    UNROLLED for (int line = 0; line < lines; line += 16, from += 16L * pitch)
        copy_async(to + line * STAGE_DEPTH, from, line < left);
}

#if GATHERS
#include "nvidia/patches.h"
#else
#define FEED_PARAMETERS
#define FEED_VALUES
#endif

INLINE void feed(const product *job, const division *work, uint shared,
                 __global uchar *scratch FEED_PARAMETERS) {
#if GATHERS
    const geometry shape = THIS_IMAGE;
    write_padding(scratch, value_at_uchar(PARAMETER_OF(padding), 0));
#endif
    const uint place = own_line() * STAGE_DEPTH + (own_chunk() ^ own_line() % 8) * 16;
    uint turn = 0;
    FOR_EACH_UNIT(index, work, 0, 1) {
        const unit own = unit_at(job, work, index);
#if GATHERS
        gatherer patches = gatherer_for(job, &shape, own);
#endif
        NOT_UNROLLED for (int k = own.first; k < own.end; k += STAGE_DEPTH, turn++) {
            const uint to = stage_of(shared, turn) + place;
            barrier_wait(emptied(shared, turn), lap_parity(turn) ^ 1);
#if GATHERS
            request_patches(to, &patches, job, &shape, scratch);
#else
            request_lines(to, TILE_ROWS, a_row(job, own.at, 0) + k, job->a_depth,
                          job->rows - own.at.row, job->a_depth - k);
#endif
            request_lines(to + A_SIZE, TILE_COLUMNS, b_column(job, own.at, 0) + k, job->b_depth,
                          job->columns - own.at.column, job->b_depth - k);
            barrier_arrive_after_copies(filled(shared, turn));
        }
    }
    __asm__ volatile("cp.async.wait_all;");
}
