/* Copies between any two strided views. A change of size is between float32 and float64. */
#include "common/segments.h"
#include "common/soft_float.h"

INLINE STORED(TO) converted(STORED(FROM) bits) {
    if (sizeof(STORED(FROM)) > sizeof(STORED(TO))) return as_uint(float_of_float64(bits));
    if (sizeof(STORED(FROM)) < sizeof(STORED(TO))) return float64_of_float(as_float((uint)bits));
    return bits;
}

/* Strides are (from, to). `outer` holds (size, from, to) for each axis ahead of the last two. */
KERNEL run(INPUT(STORED(FROM), from), OUTPUT(STORED(TO), to), long2 column_stride, long2 row_stride,
           long rows, INPUT(long, outer), long outer_axes, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    long rest = outer_axes ? part.row / rows : 0;
    long2 start = (part.row - rest * rows) * row_stride;
    for (long axis = outer_axes - 1; axis >= 0; axis--) {
        __global const long *entry = TENSOR(outer) + 3 * axis;
        start += rest % entry[0] * (long2)(entry[1], entry[2]);
        rest /= entry[0];
    }
    FOR_EACH_STEP (column, part) {
        TENSOR(to)
        [start.y + column * column_stride.y] =
            converted(TENSOR(from)[start.x + column * column_stride.x]);
    }
}
