/* From sums of codes to the codes of their means. */
#include "nn/codes.h"

/* `fixed` is a multiplier, a shift, the sum of the inputs' zero points and the result's zero point.
 * `floating` is a scale and an offset, which take their place unless that scale is 0. */
KERNEL run(INPUT(int, sums), OUTPUT(uchar, result), int sign_bit, int4 fixed, float2 floating,
           SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (index, seg) {
        const long count = seg.end - index;
        const intv totals = read_int(TENSOR(sums) + index, count);
        const intv codes =
            floating.x != 0.0f
                ? round_half_even(CONVERT(float)(totals) * floating.x + floating.y)
                : requantize_double(totals - fixed.z, fixed_point(fixed.x, fixed.y)) + fixed.w;
        write_codes(TENSOR(result) + index, count, codes, -sign_bit, 255 - sign_bit);
    }
}
