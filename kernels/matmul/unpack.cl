/* Each row of the result is one of b's columns. */
#include "matmul/packed_layout.h"

KERNEL run(INPUT(uchar, packed), OUTPUT(uchar, transposed), PACKED_SIZES, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long batch = seg.row / columns, column = seg.row % columns;
    FOR_EACH_STEP (k, seg) {
        TENSOR(transposed)
        [seg.row * row_length + k] = TENSOR(packed)[PACKED_INDEX(batch, column, k)];
    }
}
