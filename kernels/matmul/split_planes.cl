/* Splits each row of int16 codes into a high row and a low one, and its zero point alike. */
#include "arch/nvidia/dependent_launch.h"
#include "common/segments.h"
#include "common/vectors.h"
#include "matmul/planes.h"

KERNEL run(INPUT(ushort, codes), OUTPUT(uchar, planes), PARAMETER(zero_points),
           OUTPUT(uchar, zero_planes), int is_signed, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long high = 2 * seg.row, low = high + 1;
    griddepcontrol_wait_and_launch();
    if (leads(seg) && seg.begin == 0) {
        const ushort zero_point = value_at_ushort(PARAMETER_OF(zero_points), seg.row);
        TENSOR(zero_planes)[high] = plane_of(zero_point, 0, is_signed);
        TENSOR(zero_planes)[low] = plane_of(zero_point, 1, is_signed);
    }
    FOR_EACH_STEP (at, seg) {
        const VECTOR(ushort) flipped =
            read_ushort(TENSOR(codes) + seg.row * row_length + at, seg.end - at) ^
            PLANE_FLIPS(is_signed);
        write_uchar(TENSOR(planes) + high * row_length + at, seg.end - at,
                    CONVERT(uchar)(flipped >> 8));
        write_uchar(TENSOR(planes) + low * row_length + at, seg.end - at, CONVERT(uchar)(flipped));
    }
}
