/* Turns an operand into lines of floats. */
#include "gemm/factor.h"

/* The values fit a narrow `kind`, so only those beyond its range are rounded. */
KERNEL run(FACTOR, INPUT(int, permutation), OUTPUT(uchar, decoded), int2 form, SEGMENTS) {
    const int kind = form.x, applies_scales = form.y;
    const segment seg = THIS_SEGMENT;
    factor line = THIS_FACTOR;
    select_line(&line, (int)seg.row);
    FOR_EACH_STEP (at, seg) {
        const int k = (int)at;
        float value = element_at(&line, k);
        if (applies_scales) value *= scale_at(&line, k);
        if (has_offsets(&line)) value += number_at(&line.shifts, k / line.group_size);
        const long place =
            seg.row * row_length +
            (permutation_buffer ? clamp(TENSOR(permutation)[k], 0, line.depth - 1) : k);
        if (kind == SINGLE) ((__global float *)TENSOR(decoded))[place] = value;
        if (kind == HALF) vstore_half(value, place, (__global half *)TENSOR(decoded));
        if (kind == BFLOAT)
            ((__global ushort *)TENSOR(decoded))[place] = (ushort)(as_uint(value) >> 16);
    }
}
