/* Each row of the result is one of b's columns. */
#include "matmul/packed_layout.h"

KERNEL run(INPUT(uchar, packed), OUTPUT(uchar, transposed), PACKED_SIZES, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    const long batch = part.row / columns, column = part.row % columns;
    FOR_EACH_STEP (k, part) {
        TENSOR(transposed)
        [part.row * row_length + k] = TENSOR(packed)[PACKED_INDEX(batch, column, k)];
    }
}
