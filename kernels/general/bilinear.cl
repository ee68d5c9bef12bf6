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

/* `image` and `resized` are a height and a width. */
KERNEL run(TYPED_INPUT(x), INPUT(int, rows), INPUT(int, columns), OUTPUT(uchar, result),
           long method, long2 image, long2 resized, STREAMS) {
    const element_type type = TYPE_OF(x);
    FOR_EACH_SEGMENT (seg) {
        const long line = seg.row / resized.y, above = line / resized.x * image.x;
        const sample row = sample_at(TENSOR(rows), line % resized.x, image.x);
        const sample column = sample_at(TENSOR(columns), seg.row % resized.y, image.y);
        FOR_EACH_STEP (step, seg) {
            const long channel = VECTOR_START(step, seg), count = seg.end - channel;
            intv corners[4];
            floatv floats[4];
            for (int i = 0; i < 4; i++) {
                const long pixel = (above + (i / 2 ? row.high : row.low)) * image.y +
                                   (i % 2 ? column.high : column.low);
                corners[i] = CONVERT(int)(
                    elements_at(TENSOR(x), pixel * row_length + channel, 1, count, type));
                floats[i] = type.kind == 'f' ? AS(float)(corners[i]) : CONVERT(float)(corners[i]);
            }
            longv means;
            if (method >= clq_general_ties_away) {
                means = mean_of_integers(method, corners, row.weight, column.weight);
            } else {
                const floatv mean = mean_of_floats(method, floats, row.weight, column.weight);
                means = type.kind == 'f' ? bits_of(mean) : CONVERT(long)(CONVERT(int)(mean + 0.5f));
            }
            set_elements(TENSOR(result), seg.row * row_length + channel, count, type, means);
        }
    }
}
