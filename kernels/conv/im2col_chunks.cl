/* im2col: writes each pixel's receptive field as one row of bytes, for a GPU. An item takes 16
 * bytes of a row. */
#include "conv/im2col.h"

/* A run is the bytes of one tap, or of a whole row of taps where those adjoin in x. */
typedef struct {
    __global const uchar *image;
    long pixel_size;
    int2 corner;
    uint size, taps; /* of a run */
} runs;

/* Null if the run is padding. */
INLINE __global const uchar *run_at(const runs *all, const geometry *shape, uint index) {
    const uint first_tap = index * all->taps;
    const int2 tap = (int2)(first_tap / shape->taps.y, first_tap % shape->taps.y);
    const int2 place = all->corner + tap * shape->dilation;
    if (tap.x >= shape->taps.x || !is_within(place, shape->size)) return 0;
    return all->image + pixel_index(0, place, shape->size) * all->pixel_size;
}

INLINE uchar16 read_chunk(const runs *all, const geometry *shape, uint first_byte, uchar2 padding) {
    uint index = first_byte / all->size;
    int within = (int)(first_byte - index * all->size);
    __global const uchar *run = run_at(all, shape, index);
    if (within + 16 <= all->size && (size_t)(run + within) % 16 == 0) {
        return run ? *(__global const uchar16 *)(run + within) : padding.s0101010101010101;
    }
    uchar bytes[16];
    for (int filled = 0; filled < 16; within = 0, run = run_at(all, shape, ++index)) {
        __global const uchar *from = run + within - filled;
        const int end = filled + (int)all->size - within;
        UNROLLED for (int i = 0; i < 16; i++) {
            if (i >= filled) bytes[i] = run && i < end ? from[i] : i % 2 ? padding.y : padding.x;
        }
        filled = end;
    }
    return vload16(0, bytes);
}

KERNEL run(IM2COL, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const geometry shape = THIS_IMAGE;
    const uchar2 padding = THIS_PADDING;
    const uint chunks = (uint)(im2col_row_size / 16);
    FOR_EACH_STEP (chunk, seg) {
        const uint pixel = (uint)chunk / chunks;
        const receptive_field own = receptive_field_of(&shape, (int)(first_pixel + pixel));
        const uint taps = taps_at_once(&shape, own, pixel_size == tap_size);
        const runs all = {TENSOR(x) + pixel_index(own.image, (int2)(0), shape.size) * pixel_size,
                          pixel_size, own.corner, taps * (uint)tap_size, taps};
        ((__global uchar16 *)TENSOR(im2col))[chunk] =
            read_chunk(&all, &shape, ((uint)chunk - pixel * chunks) * 16, padding);
    }
}
