/* Copies rows of `width` bytes to longer ones, with zeros at their ends. */
#include "arch/nvidia/dependent_launch.h"
#include "common/segments.h"
#include "common/vectors.h"

KERNEL run(INPUT(uchar, rows), OUTPUT(uchar, padded), long width, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    griddepcontrol_wait_and_launch();
    FOR_EACH_STEP (at, seg) {
        write_uchar(TENSOR(padded) + seg.row * row_length + at, LANES,
                    read_uchar(TENSOR(rows) + seg.row * width + at, width - at));
    }
}
