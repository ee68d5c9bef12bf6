/* PRELU, SQUARED_DIFFERENCE and a MUL that overflows, on codes in LiteRT's fixed point. */
#include "epilogue/requantize.h"
#include "general/pairs.h"

enum { PRELU, SQUARED_DIFFERENCE, MUL };

/* A factor is a multiplier and a shift. */
INLINE intv times(intv x, int2 factor) {
    return requantize_double(x, fixed_point(factor.x, factor.y));
}

INLINE intv combined(long function, intv a, intv b, int4 input_factors, int2 factor) {
    if (function == MUL)
        return times(AS(int)(AS(uint)(a * b) << (uint)factor.y), (int2)(factor.x, 0));
    if (function == PRELU) return a < 0 ? times(a * b, factor) : times(a, input_factors.lo);
    const intv difference = times(a * 128, input_factors.lo) - times(b * 128, input_factors.hi);
    return times(difference * difference, factor);
}

/* `codes` are the result's zero point, its least code and its greatest. */
KERNEL run(long function, int4 input_factors, int2 factor, int2 zero_points, int4 codes, PAIRS) {
    FOR_EACH_SEGMENT (seg) {
        const long2 start = ROW_START(seg);
        FOR_EACH_STEP (step, seg) {
            const pair at = PAIR_AT(start, seg, step);
            const intv left = CONVERT(int)(A_ELEMENTS(at)) - zero_points.x;
            const intv right = CONVERT(int)(B_ELEMENTS(at)) - zero_points.y;
            const intv scaled = combined(function, left, right, input_factors, factor);
            SET_RESULTS(at, CONVERT(long)(clamp_codes(scaled + codes.x, codes.y, codes.z)));
        }
    }
}
