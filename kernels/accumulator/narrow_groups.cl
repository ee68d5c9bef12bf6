/* One product at a time, for depthwise convolutions and others with narrow groups. A vector is
 * neighbouring filters at one pixel. w is [KH, KW, inputs of a group, filters]. `channels` counts
 * x's, then a group's inputs and its filters. */
#include "accumulator/accumulator.h"
#include "common/segments.h"
#include "conv/image.h"
#include "matmul/centred.h"

/* One input of each filter's group. */
INLINE VECTOR(uchar) inputs_at(__global const uchar *pixel, int4 channels, int filter, int count) {
    if (channels.y == 1 && channels.z == 1) return read_uchar(pixel + filter, count);
    uchar lanes[LANES];
    FOR_EACH_LANE (lane)
        lanes[lane] = pixel[(filter + min(lane, count - 1)) / channels.z * channels.y];
    return VLOAD(0, lanes);
}

KERNEL run(INPUT(uchar, x), INPUT(uchar, w), OUTPUT(uchar, result), PARAMETER(bias), IMAGE,
           int4 channels, ZERO_POINTS, RULE, SEGMENTS) {
    const rule by = THIS_RULE;
    const geometry shape = THIS_IMAGE;
    const segment seg = THIS_SEGMENT;
    const receptive_field own = receptive_field_of(&shape, (int)seg.row);
    const int x_zero = value_at_uchar(PARAMETER_OF(a_zero), 0) ^ flips.x;
    FOR_EACH_STEP (filter, seg) {
        const int count = (int)(seg.end - filter);
        const intv w_zero = flipped(values_at_uchar(PARAMETER_OF(b_zero), filter, count), flips.y);
        __global const uchar *weights = TENSOR(w) + filter;
        accumulator held = starting_from(&by, values_at_int(PARAMETER_OF(bias), filter, count));
        int taken = 0;
        for (int2 tap = 0; tap.x < shape.taps.x; tap.x++) {
            for (tap.y = 0; tap.y < shape.taps.y; tap.y++) {
                const int2 place = own.corner + tap * shape.dilation;
                const long pixel = pixel_index(own.image, place, shape.size) * channels.x;
                /* A padded pixel adds nothing, but takes its place in a block. */
                for (int input = 0; input < channels.y; input++, weights += row_length) {
                    if (is_within(place, shape.size)) {
                        const VECTOR(uchar) inputs =
                            inputs_at(TENSOR(x) + pixel + input, channels, (int)filter, count);
                        add_products(&held, &by,
                                     (flipped(inputs, flips.x) - x_zero) *
                                         (flipped(read_uchar(weights, count), flips.y) - w_zero));
                    }
                    if (completes_block(&by, &taken)) end_block(&held, &by);
                }
            }
        }
        store_sums(held, &by, TENSOR(result), seg.row * row_length + filter, count);
    }
}
