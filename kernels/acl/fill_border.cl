/* A segment's row is a matrix, and its elements are the ring's: the rows above, the rows below, and
 * then both sides of each valid row. Pairs are (vertical, horizontal). */
#include "common/axes.h"
#include "common/segments.h"

KERNEL run(PARAMETER(value), long replicates, OUTPUT(STORED(BITS), x), long2 size, long2 stride,
           long2 before, long2 after, long2 planes_and_stride, INPUT(long, outer), long outer_axes,
           SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long2 last = size - after - 1;
    const long in_whole_rows = (before.x + after.x) * size.y, sides = before.y + after.y;
    __global STORED(BITS) *matrix =
        TENSOR(x) + seg.row % planes_and_stride.x * planes_and_stride.y +
        outer_offsets(TENSOR(outer), outer_axes, seg.row / planes_and_stride.x).x;
    FOR_EACH_STEP (at, seg) {
        long row, column;
        if (at < in_whole_rows) {
            row = at / size.y;
            column = at - row * size.y;
            if (row >= before.x) row += last.x + 1 - before.x;
        } else {
            row = before.x + (at - in_whole_rows) / sides;
            column = (at - in_whole_rows) % sides;
            if (column >= before.y) column += last.y + 1 - before.y;
        }
        STORED(BITS) bits = VALUE_AT(STORED(BITS))(PARAMETER_OF(value), 0);
        if (replicates) {
            bits = matrix[clamp(row, before.x, last.x) * stride.x +
                          clamp(column, before.y, last.y) * stride.y];
        }
        matrix[row * stride.x + column * stride.y] = bits;
    }
}
