/* Takes each row's zero point out of its sums, and scales them in one of LiteRT's orders.
 * A quantized row has `places` rows of sums, one for each pixel of a convolution's result. */
#include "common/segments.h"
#include "tflite/processor.h"

enum { SCALES_FIRST, WEIGHT_FIRST, FUSED, WEIGHT_FIRST_IN_FOURS };

INLINE floatv scaled(floatv sums, float row_scale, floatv weight_scale, floatv bias, long order,
                     long at, long row_length) {
    if (order == FUSED) return flushed(fma(sums * row_scale, weight_scale, flushed(bias)));
    if (order == SCALES_FIRST) return sums * (weight_scale * row_scale) + bias;
    const floatv weight_first = sums * weight_scale * row_scale + bias;
    if (order == WEIGHT_FIRST) return weight_first;
    return in_whole_group(at, row_length, 4) ? weight_first
                                             : sums * row_scale * weight_scale + bias;
}

KERNEL run(INPUT(int, acc), INPUT(float, parameters), INPUT(int, weight_sums),
           INPUT(float, weight_scale), INPUT(float, bias), OUTPUT(float, floats), long places,
           long order, float2 bounds, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const float2 chosen = vload2(seg.row / places, TENSOR(parameters));
    const long row = seg.row * row_length, place = seg.row % places * row_length;
    FOR_EACH_STEP (at, seg) {
        const long count = seg.end - at;
        const intv sums = read_int(TENSOR(acc) + row + at, count) -
                          (int)chosen.y * read_int(TENSOR(weight_sums) + place + at, count);
        floatv floats =
            scaled(CONVERT(float)(sums), chosen.x, read_float(TENSOR(weight_scale) + at, count),
                   read_float(TENSOR(bias) + at, count), order, at, row_length);
        floats = floats < bounds.x ? (floatv)(bounds.x) : floats;
        write_float(TENSOR(floats) + row + at, count,
                    floats > bounds.y ? (floatv)(bounds.y) : floats);
    }
}
