/* Depthwise convolution of int16 codes, with one filter for each channel. An item keeps a vector of
 * filters for a strip of pixels, which is a row of its segments. So few taps cannot overflow int32.
 * w is [KH, KW, filters]. `strips` has their length and the count of all pixels. On a GPU, every
 * vector of x is whole and aligned. */
#include "common/segments.h"
#include "conv/image.h"
#include "epilogue/wide_sums.h"

/* The host may know them. */
#ifdef TAPS
#define FOR_EACH_TAP(tap) UNROLLED for (int tap = 0; tap < TAPS; tap++)
#else
#define TAPS MOST_TAPS
#define TAP_COLUMNS shape.taps.y
#define FOR_EACH_TAP(tap) for (int tap = 0; tap < shape.taps.x * shape.taps.y; tap++)
#endif

typedef VECTOR(short) shortv;

typedef struct {
    __global const short *x;
    long channels, offsets[TAPS];
    int2 room, moves[TAPS]; /* `room` is for the corners of fields that have no padding */
    short zero_point;
} window;

INLINE void gather(shortv codes[TAPS], const window *from, geometry shape, receptive_field own,
                   long filter, long count) {
    __global const short *corner =
        from->x + pixel_index(own.image, own.corner, shape.size) * from->channels + filter;
    if (is_within(own.corner, from->room) && count == LANES) {
        FOR_EACH_TAP(tap) codes[tap] = READ_WHOLE(short, corner + from->offsets[tap]);
        return;
    }
    FOR_EACH_TAP(tap) {
        __global const short *place = corner + from->offsets[tap];
        codes[tap] = from->zero_point;
        if (is_within(own.corner + from->moves[tap], shape.size))
            codes[tap] = ON_CPU ? read_short(place, count) : READ_WHOLE(short, place);
    }
}

KERNEL run(INPUT(short, x), INPUT(STORED(B), w), IMAGE, int2 strips, PARAMETER(x_zero_point),
           PARAMETER(w_zero_point), EPILOGUE, SEGMENTS) {
    const epilogue stage = THIS_EPILOGUE;
    const segment seg = THIS_SEGMENT;
    const geometry shape = THIS_IMAGE;
    const int first = (int)seg.row * strips.x, end = first + min(strips.x, strips.y - first);
    const receptive_field start = receptive_field_of(&shape, first);
    window from;
    from.x = TENSOR(x);
    from.channels = row_length;
    from.room = max(shape.size - (shape.taps - 1) * shape.dilation, 0);
    from.zero_point = value_at_short(PARAMETER_OF(x_zero_point), 0);
    int2 next = 0;
    FOR_EACH_TAP(tap) {
        from.moves[tap] = next * shape.dilation;
        from.offsets[tap] = pixel_index(0, from.moves[tap], shape.size) * row_length;
        next = next.y + 1 < TAP_COLUMNS ? next + (int2)(0, 1) : (int2)(next.x + 1, 0);
    }
    FOR_EACH_STEP (filter, seg) {
        const long count = ON_CPU ? min(seg.end - filter, (long)LANES) : LANES;
        receptive_field own = start;
        shortv codes[TAPS];
        gather(codes, &from, shape, own, filter, count);
        const intv w_zero =
            CONVERT(int)(VALUES_AT(STORED(B))(PARAMETER_OF(w_zero_point), filter, count));
        intv weights[TAPS], of_zeros = 0;
        FOR_EACH_TAP(tap) {
            weights[tap] = LOAD_CODES(B, TENSOR(w) + tap * row_length + filter, count) - w_zero;
            of_zeros -= (int)from.zero_point * weights[tap];
        }
        const column_terms columns = load_column_terms(&stage, 0, filter, 0, count);
        NOT_UNROLLED for (int pixel = first; pixel < end; pixel++) {
            intv sums = of_zeros;
            FOR_EACH_TAP(tap) sums += CONVERT(int)(codes[tap]) * weights[tap];
            /* The epilogue hides the wait for the next pixel's codes. */
            own = field_after(&shape, own);
            if (pixel + 1 < end) gather(codes, &from, shape, own, filter, count);
            const row_terms row = load_row_terms(&stage, pixel, 0);
            const long index = pixel * row_length + filter;
#ifdef QUICK_SUMS
            if (!all_hold(&columns.quick)) { /* rare, so its terms get no registers */
                const column_terms again = load_column_terms(&stage, 0, filter, 0, count);
                finish_planes(&stage, &row, &again, 0, sums, index, count);
                continue;
            }
#endif
            finish_planes(&stage, &row, &columns, 0, sums, index, count);
        }
    }
}
