/* PRELU and SQUARED_DIFFERENCE on codes, in LiteRT's fixed point. */
#include "epilogue/requantize.h"
#include "general/pairs.h"

INLINE intv times(intv x, int2 factor) {
    return requantize_double(x, fixed_point(factor.x, factor.y));
}

/* Each factor is a multiplier and a shift. `zero_points` are a's, b's and the result's. */
KERNEL run(long squares, int4 input_factors, int2 factor, int4 zero_points, PAIRS) {
    const int high = (int)greatest_of(TYPE_OF(result));
    const int low = result_type.y == 'i' ? ~high : 0;
    FOR_EACH_SEGMENT (seg) {
        const long2 start = ROW_START(seg);
        FOR_EACH_STEP (step, seg) {
            const pair at = PAIR_AT(start, seg, step);
            const intv left = CONVERT(int)(A_ELEMENTS(at)) - zero_points.x;
            const intv right = CONVERT(int)(B_ELEMENTS(at)) - zero_points.y;
            const intv scaled = times(squares ? left * 128 : left, input_factors.lo);
            const intv difference = squares ? scaled - times(right * 128, input_factors.hi) : 0;
            const intv product = times(squares ? difference * difference : left * right, factor);
            const intv steps = squares ? product : left < 0 ? product : scaled;
            SET_RESULTS(at, CONVERT(long)(clamp_codes(steps + zero_points.z, low, high)));
        }
    }
}
