/* Each pixel of the result is a weighted mean of four. A row here is one such pixel's channels.
 * docs/guides/tflite.md gives the methods' arithmetic. */
#include "common/segments.h"
#include "general/any_vectors.h"
#include "general/names.h"

enum { WEIGHT_BITS = 11 }; /* for the methods in integers */

typedef struct {
    long low, high;
    float weight; /* of the high one */
} sample;

/* A table has the three fields for each place, and the weight as its bits. */
INLINE sample sample_at(__global const int *table, long place, long size) {
    __global const int *entry = table + 3 * place;
    const sample found = {clamp((long)entry[0], 0l, size - 1), clamp((long)entry[1], 0l, size - 1),
                          as_float(entry[2])};
    return found;
}

/* The corners are top left, top right, bottom left and bottom right. */
INLINE floatv mean_of_floats(long method, const floatv x[4], float down, float right) {
    const float up = 1.0f - down, left = 1.0f - right;
    if (method == clq_general_values_first)
        return x[0] * up * left + x[2] * down * left + x[1] * up * right + x[3] * down * right;
    if (method == clq_general_weights_first) {
        return x[0] * (up * left) + x[1] * (up * right) + x[2] * (down * left) +
               x[3] * (down * right);
    }
    const floatv top = x[0] + (x[1] - x[0]) * right, bottom = x[2] + (x[3] - x[2]) * right;
    return top + (bottom - top) * down;
}

INLINE longv mean_of_integers(long method, const intv x[4], float down, float right) {
    const int one = 1 << WEIGHT_BITS, across = (int)(right * one);
    const longv top = CONVERT(long)(x[0] * one + (x[1] - x[0]) * across);
    const longv bottom = CONVERT(long)(x[2] * one + (x[3] - x[2]) * across);
    const longv sum = top * one + (bottom - top) * (long)(down * one);
    const longv ties_down = method == clq_general_ties_away ? sum >> 63 : 0;
    return (sum + one * one / 2 + ties_down) >> 2 * WEIGHT_BITS;
}

/* Part of a vector is slow on a CPU. There a vector may reach into the next pixels of the same run,
 * which then mend it. */
#if GROUP == 1
#define ROOM_FROM(at, seg) ((seg).end - (at) + (run_end - 1 - (seg).index) * row_length)
#else
#define ROOM_FROM(at, seg) ((seg).end - (at))
#endif

/* mean_of_integers for bytes, whose sums fit an int. */
INLINE intv mean_of_bytes(long method, const intv x[4], float down, float right) {
    const uint one = 1 << WEIGHT_BITS, across = (int)(right * one);
    const uintv top = AS(uint)(x[0]) * one + AS(uint)(x[1] - x[0]) * across;
    const uintv bottom = AS(uint)(x[2]) * one + AS(uint)(x[3] - x[2]) * across;
    const uintv sum = top * one + (bottom - top) * (uint)(int)(down * one);
    const uintv ties_down = sum >> 31 & (uint)(method == clq_general_ties_away);
    return AS(int)(sum + one * one / 2 - ties_down) >> 2 * WEIGHT_BITS;
}

INLINE longv mean_of(long method, const intv corners[4], element_type type, float down,
                     float right) {
    if (method >= clq_general_ties_away) {
        return type.size == 1 ? CONVERT(long)(mean_of_bytes(method, corners, down, right))
                              : mean_of_integers(method, corners, down, right);
    }
    floatv floats[4];
    UNROLLED for (int i = 0; i < 4; i++)
        floats[i] = type.kind == 'f' ? AS(float)(corners[i]) : CONVERT(float)(corners[i]);
    const floatv mean = mean_of_floats(method, floats, down, right);
    return type.kind == 'f' ? bits_of(mean) : CONVERT(long)(CONVERT(int)(mean + 0.5f));
}

/* `image` and `resized` are a height and a width, and `x_count` is that of all x's elements. */
KERNEL run(TYPED_INPUT(x), INPUT(int, rows), INPUT(int, columns), OUTPUT(uchar, result),
           long method, long2 image, long2 resized, long x_count, STREAMS) {
    const element_type type = TYPE_OF(x);
    long line_start = -resized.y, above = 0;
    sample row = {0};
    FOR_EACH_SEGMENT (seg) {
        if (seg.row >= line_start + resized.y) {
            const long line = seg.row / resized.y;
            line_start = line * resized.y;
            above = line / resized.x * image.x;
            row = sample_at(TENSOR(rows), line % resized.x, image.x);
        }
        const sample column = sample_at(TENSOR(columns), seg.row - line_start, image.y);
        long starts[4], furthest = 0;
        UNROLLED for (int i = 0; i < 4; i++) {
            const long line = above + (i / 2 ? row.high : row.low);
            starts[i] = (line * image.y + (i % 2 ? column.high : column.low)) * row_length;
            furthest = max(furthest, starts[i]);
        }
        FOR_EACH_STEP (channel, seg) {
            const long place = seg.row * row_length + channel;
            const long count = min(ROOM_FROM(channel, seg), x_count - furthest - channel);
            intv corners[4];
            if (ON_CPU && type.size == 1 && count >= LANES) {
                const int sign = type.kind == 'i' ? 128 : 0;
                UNROLLED for (int i = 0; i < 4; i++) {
                    const intv bytes =
                        CONVERT(int)(read_uchar(TENSOR(x) + starts[i] + channel, LANES));
                    corners[i] = (bytes ^ sign) - sign;
                }
                const element_type any_byte = {1, 'u'};
                const longv means = mean_of(method, corners, any_byte, row.weight, column.weight);
                set_elements(TENSOR(result), place, LANES, any_byte, means);
                continue;
            }
            for (int i = 0; i < 4; i++)
                corners[i] =
                    CONVERT(int)(elements_at(TENSOR(x), starts[i] + channel, 1, count, type));
            set_elements(TENSOR(result), place, count, type,
                         mean_of(method, corners, type, row.weight, column.weight));
        }
    }
}
