/* Splits matrices of int16 codes, whose rows have `width`, into their planes. A block of high rows
 * is followed by the same block of low ones. If there is a place for them, each row's zero point is
 * split alike. `form` is a matrix's rows, those of its planes, a block's, and the planes' sign. */
#include "arch/nvidia/dependent_launch.h"
#include "common/segments.h"
#include "common/vectors.h"
#include "matmul/planes.h"

KERNEL run(INPUT(ushort, codes), OUTPUT(uchar, planes), PARAMETER(zero_points),
           OUTPUT(uchar, zero_planes), long width, int4 form, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const uint matrix = (uint)seg.row / (uint)form.x, row = (uint)seg.row - matrix * form.x;
    const long high = (long)matrix * form.y + row + (row & -form.z), low = high + form.z;
    griddepcontrol_wait_and_launch();
    if (zero_planes_buffer && leads(seg) && seg.begin == 0) {
        const ushort zero_point = value_at_ushort(PARAMETER_OF(zero_points), seg.row);
        TENSOR(zero_planes)[high] = plane_of(zero_point, 0, form.w);
        TENSOR(zero_planes)[low] = plane_of(zero_point, 1, form.w);
    }
    FOR_EACH_STEP (at, seg) {
        const VECTOR(ushort) flipped =
            read_ushort(TENSOR(codes) + seg.row * width + at, width - at) ^ PLANE_FLIPS(form.w);
        write_uchar(TENSOR(planes) + high * row_length + at, seg.end - at,
                    CONVERT(uchar)(flipped >> 8));
        write_uchar(TENSOR(planes) + low * row_length + at, seg.end - at, CONVERT(uchar)(flipped));
    }
}
