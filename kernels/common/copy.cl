/* Copies between any two strided views. A change of size is between float32 and float64. */
#include "common/axes.h"
#include "common/segments.h"
#include "common/soft_float.h"

INLINE STORED(TO) converted(STORED(FROM) bits) {
    if (sizeof(STORED(FROM)) > sizeof(STORED(TO))) return as_uint(float_of_float64(bits));
    if (sizeof(STORED(FROM)) < sizeof(STORED(TO))) return float64_of_float(as_float((uint)bits));
    return bits;
}

/* Strides are (from, to).  `outer` has the axes ahead of the last two. */
KERNEL run(INPUT(STORED(FROM), from), OUTPUT(STORED(TO), to), long2 column_stride, long2 row_stride,
           long rows, INPUT(long, outer), long outer_axes, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long rest = outer_axes ? seg.row / rows : 0;
    const long2 start =
        (seg.row - rest * rows) * row_stride + outer_offsets(TENSOR(outer), outer_axes, rest);
    FOR_EACH_STEP (column, seg) {
        TENSOR(to)
        [start.y + column * column_stride.y] =
            converted(TENSOR(from)[start.x + column * column_stride.x]);
    }
}
