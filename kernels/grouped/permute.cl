/* Column j of the result is column `order[j]` of x. */
#include "common/segments.h"

KERNEL run(INPUT(STORED(FLOAT), x), OUTPUT(STORED(FLOAT), result), INPUT(int, order), SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long first = seg.row * row_length;
    FOR_EACH_STEP (k, seg) {
        const long from = clamp((long)TENSOR(order)[k], 0L, row_length - 1);
        TENSOR(result)[first + k] = TENSOR(x)[first + from];
    }
}
