/* Depthwise convolution, and any other with narrow groups. A vector is neighbouring filters at one
 * pixel. w is [KH, KW, inputs of a group, filters], and `group` is (inputs, filters). ONE_TO_ONE
 * says that each filter reads the channel of its own number. */
#include "common/segments.h"
#include "conv/image.h"

#ifdef FLOAT
#include "epilogue/float_epilogue.h"
#define ZERO_POINTS
typedef floatv terms;
#define WIDENED(stored, zero_point) JOIN(widen_, FLOAT)(stored)
#else
#ifdef WIDE_SUMS
#include "epilogue/wide_sums.h"
#else
#include "epilogue/epilogue.h"
#endif
#define ZERO_POINTS PARAMETER(x_zero_point), PARAMETER(w_zero_point),
typedef uintv terms;
#define WIDENED(stored, zero_point) AS(uint)(CONVERT(int)(stored) - (zero_point))
#endif

INLINE VECTOR(STORED(A)) read_channels(__global const STORED(A) *pixel, long filter, long count,
                                       const int firsts[LANES]) {
    if (ONE_TO_ONE) return READ(STORED(A))(pixel + filter, count);
    STORED(A) lanes[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = pixel[firsts[lane]];
    return VLOAD(0, lanes);
}

KERNEL run(INPUT(STORED(A), x), INPUT(STORED(B), w), IMAGE, int2 group, long channels,
           ZERO_POINTS EPILOGUE, SEGMENTS) {
    const epilogue stage = THIS_EPILOGUE;
    const segment seg = THIS_SEGMENT;
    const geometry shape = THIS_IMAGE;
    const receptive_field own = receptive_field_of(&shape, (int)seg.row);
    const row_terms row = load_row_terms(&stage, seg.row, 0);
    const int inputs = ONE_TO_ONE ? 1 : group.x;
    FOR_EACH_STEP (filter, seg) {
        const long count = seg.end - filter;
#ifndef FLOAT
        const int x_zero = VALUE_AT(STORED(A))(PARAMETER_OF(x_zero_point), 0);
        const intv w_zero =
            CONVERT(int)(VALUES_AT(STORED(B))(PARAMETER_OF(w_zero_point), filter, count));
#endif
        int firsts[LANES];
        UNROLLED for (int lane = 0; lane < LANES; lane++)
            firsts[lane] = (int)min(filter + lane, seg.end - 1) / group.y * inputs;
        terms sums = 0;
#ifdef WIDE_SUMS
        intv high = 0; /* `sums` wraps, but with this it still tells what the low bytes add up to */
#endif
        for (int down = 0; down < shape.taps.x; down++) {
            for (int across = 0; across < shape.taps.y; across++) {
                const int2 place = own.corner + (int2)(down, across) * shape.dilation;
                if (!is_within(place, shape.size)) continue;
                __global const STORED(A) *pixel =
                    TENSOR(x) + pixel_index(own.image, place, shape.size) * channels;
                __global const STORED(B) *weights =
                    TENSOR(w) + (down * shape.taps.y + across) * inputs * row_length + filter;
                for (int input = 0; input < inputs; input++) {
                    const terms products =
                        WIDENED(read_channels(pixel + input, filter, count, firsts), x_zero) *
                        WIDENED(READ(STORED(B))(weights + input * row_length, count), w_zero);
                    sums += products;
#ifdef WIDE_SUMS
                    high += AS(int)(products) >> 8;
#endif
                }
            }
        }
        const column_terms columns = load_column_terms(&stage, 0, filter, 0, count);
        const long index = seg.row * row_length + filter;
#ifdef WIDE_SUMS
        const intv low = AS(int)(sums - (AS(uint)(high) << 8));
        finish_planes(&stage, &row, &columns, high, low, index, count);
#else
        finish(&stage, &row, &columns, AS(int)(sums), index, count);
#endif
    }
}
