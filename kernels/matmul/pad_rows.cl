/* Copies rows of `width` bytes to longer ones, with zeros at their ends. */
#include "common/segments.h"
#include "common/vectors.h"

KERNEL run(INPUT(uchar, rows), OUTPUT(uchar, padded), long width, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    FOR_EACH_STEP (at, part) {
        write_uchar(TENSOR(padded) + part.row * row_length + at, LANES,
                    read_uchar(TENSOR(rows) + part.row * width + at, width - at));
    }
}
