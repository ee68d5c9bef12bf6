/* Transforms tiles of x, or the filters. Channels beyond the source's become 0. */
#include "conv/winograd.h"

KERNEL run(TILING, INPUT(STORED(FLOAT), source), long channels, long of_filters, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const geometry shape = THIS_IMAGE;
    const int2 points = outputs + shape.taps - 1;
    const int2 read = of_filters ? shape.taps : points, size = of_filters ? shape.taps : shape.size;
    receptive_field own = {(int)seg.row, (int2)(0)};
    if (!of_filters) {
        own = tile_of(first_tile + seg.row, tiles, outputs);
        own.corner -= shape.before;
    }
    FOR_EACH_STEP (channel, seg) {
        square values;
        FOR_EACH_PLACE(place, read) {
            const long index =
                pixel_index(own.image, own.corner + place, size) * channels + channel;
            values.at[place.x][place.y] =
                is_within(own.corner + place, size)
                    ? LOAD_FLOATS(FLOAT, TENSOR(source) + index, channels - channel)
                    : (floatv)(0);
        }
        transform(&values, TENSOR(matrices), read, points);
        FOR_EACH_PLACE(place, points) {
            write_float(TENSOR(transformed) + (place.x * points.y + place.y) * place_size +
                            seg.row * row_length + channel,
                        seg.end - channel, values.at[place.x][place.y]);
        }
    }
}
