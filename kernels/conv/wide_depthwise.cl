/* Depthwise convolution of int16 codes, with one filter for each channel. An item keeps a vector of
 * filters for a strip of pixels, which is a row of its segments. So few taps cannot overflow int32.
 * w is [KH, KW, filters]. `strips` has their length and the count of all pixels. */
#include "common/segments.h"
#include "conv/image.h"
#include "epilogue/wide_sums.h"

/* The host may know it. */
#ifdef TAPS
#define FOR_EACH_TAP(tap) UNROLLED for (int tap = 0; tap < TAPS; tap++)
#else
#define TAPS MOST_TAPS
#define FOR_EACH_TAP(tap) for (int tap = 0; tap < shape.taps.x * shape.taps.y; tap++)
#endif

KERNEL run(INPUT(short, x), INPUT(STORED(B), w), IMAGE, int2 strips, PARAMETER(x_zero_point),
           PARAMETER(w_zero_point), EPILOGUE, SEGMENTS) {
    const epilogue stage = THIS_EPILOGUE;
    const segment seg = THIS_SEGMENT;
    const geometry shape = THIS_IMAGE;
    const int first = (int)seg.row * strips.x, end = first + min(strips.x, strips.y - first);
    const int x_zero = value_at_short(PARAMETER_OF(x_zero_point), 0);
    const int2 room = max(shape.size - (shape.taps - 1) * shape.dilation, 0);
    const receptive_field start = receptive_field_of(&shape, first);
    int2 moves[TAPS], next = 0;
    long offsets[TAPS];
    FOR_EACH_TAP(tap) {
        moves[tap] = next * shape.dilation;
        offsets[tap] = pixel_index(0, moves[tap], shape.size) * row_length;
        next = next.y + 1 < shape.taps.y ? next + (int2)(0, 1) : (int2)(next.x + 1, 0);
    }
    FOR_EACH_STEP (filter, seg) {
        const long count = seg.end - filter;
        const intv w_zero =
            CONVERT(int)(VALUES_AT(STORED(B))(PARAMETER_OF(w_zero_point), filter, count));
        intv weights[TAPS], of_zeros = 0;
        FOR_EACH_TAP(tap) {
            weights[tap] = LOAD_CODES(B, TENSOR(w) + tap * row_length + filter, count) - w_zero;
            of_zeros -= x_zero * weights[tap];
        }
        const column_terms columns = load_column_terms(&stage, 0, filter, 0, count);
        receptive_field own = start;
        NOT_UNROLLED for (int pixel = first; pixel < end; pixel++, own = field_after(&shape, own)) {
            __global const short *corner =
                TENSOR(x) + pixel_index(own.image, own.corner, shape.size) * row_length + filter;
            intv sums = 0;
            if (is_within(own.corner, room) && (ON_CPU || row_length % LANES == 0) &&
                IS_WHOLE(short, corner, count)) {
                sums = of_zeros;
                FOR_EACH_TAP(tap)
                sums += CONVERT(int)(READ_WHOLE(short, corner + offsets[tap])) * weights[tap];
            } else {
                FOR_EACH_TAP(tap) {
                    if (!is_within(own.corner + moves[tap], shape.size)) continue;
                    sums += (LOAD_CODES(dtype_int16, corner + offsets[tap], count) - x_zero) *
                            weights[tap];
                }
            }
            const row_terms row = load_row_terms(&stage, pixel, 0);
            WRITE(STORED(RESULT))(stage.result + pixel * row_length + filter, count,
                                  results_by_size(&stage, &row, &columns, 0, sums, count));
        }
    }
}
