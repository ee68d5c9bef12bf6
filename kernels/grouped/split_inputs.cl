/* Smooths x, and writes each row as two rows of terms. x's rows have `width` values. Zeros fill the
 * rest of the terms'. */
#include "arch/nvidia/dependent_launch.h"
#include "common/segments.h"
#include "grouped/splitting.h"
#include "quantize/smoothing.h"

KERNEL run(INPUT(STORED(FLOAT), x), OUTPUT(ushort, terms), INPUT(float, smoothing), long width,
           SEGMENTS) {
    griddepcontrol_launch_dependents();
    const segment seg = THIS_SEGMENT;
    griddepcontrol_wait();
    __global ushort *high_row = TENSOR(terms) + 2 * seg.row * row_length;
    FOR_EACH_STEP (at, seg) {
        const two_terms split =
            terms_of(load_smoothed(TENSOR(x) + seg.row * width, TENSOR(smoothing), at, width - at));
        write_ushort(high_row + at, seg.end - at, split.high);
        write_ushort(high_row + row_length + at, seg.end - at, split.low);
    }
}
