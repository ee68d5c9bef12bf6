/* A team finds its row's range, chooses a scale and a zero point from it, and quantizes the row.
 * A row that is not finite gets a scale that is not, so that the fault shows downstream. */
#include "common/float64.h"
#include "common/rounding.h"
#include "common/segments.h"
#include "reduce/range.h"
#include "tflite/processor.h"

enum { SYMMETRIC, ASYMMETRIC, XNNPACK };

typedef struct {
    float scale, factor; /* the factor is the scheme's own idea of 1 / scale */
    int zero_point;
} choice;

/* Each takes the magnitudes of min(x, 0) and max(x, 0), which are finite and not both zero. */
INLINE choice symmetric(float below, float above) {
    const float greatest = max(below, above);
    const choice chosen = {divide(greatest, 127.0f), divide(127.0f, greatest), 0};
    return chosen;
}

/* The zero point is counted in float64 from whichever end of the range is nearer. */
INLINE choice asymmetric(float below, float above) {
    const binary_float step =
        float64_quotient(binary_of_float(below + above), binary_of_float(255.0f));
    const long one = 1l << 53;
    const long down = (long)to_fixed_point(float64_quotient(binary_of_float(below), step), 53);
    const long up = (long)to_fixed_point(float64_quotient(binary_of_float(above), step), 53);
    const bool from_below = to_53_bits(128 * one + down) < to_53_bits(127 * one + up);
    const long place = from_below ? down - 128 * one : 127 * one - up;
    const int distance = (int)((to_53_bits(abs(place)) + one / 2) >> 53);
    const float scale = nearest_float(step.mantissa, step.exponent, false);
    const choice chosen = {scale, scale == 0.0f ? 0.0f : divide(1.0f, scale),
                           clamp(place < 0 ? -distance : distance, -128, 127)};
    return chosen;
}

INLINE choice like_xnnpack(float below, float above) {
    const float factor = divide(255.0f, below + above);
    const float down = below * factor, up = above * factor;
    const float place = (-128.0f - down) + (127.0f + up) > 0.0f ? down - 128.0f : 127.0f - up;
    const float scale = divide(1.0f, factor);
    const choice chosen = {scale < FLT_MIN ? 0.0f : scale, factor,
                           (int)rint(fmin(fmax(place, -128.0f), 127.0f))};
    return chosen;
}

INLINE choice choose(float below, float above, long scheme) {
    const float span = below + above;
    const choice without_codes = {span, 0.0f, 0};
    if (span == 0.0f || !isfinite(span)) return without_codes;
    if (scheme == SYMMETRIC) return symmetric(below, above);
    return scheme == ASYMMETRIC ? asymmetric(below, above) : like_xnnpack(below, above);
}

/* On x86, LiteRT rounds whole groups of eight by adding a half, which also takes the float just
 * below a half to one. The rest of the row is rounded properly. */
INLINE intv round_like_litert(floatv steps, long at, long length) {
    const floatv nudge = steps < 0.0f ? (floatv)(-0.5f) : (floatv)(0.5f);
    return in_whole_group(at, length, 8) ? round_truncate(steps + nudge) : round_half_away(steps);
}

INLINE floatv read_values(__global const float *at, long count, long scheme) {
    const floatv values = read_float(at, count);
    return scheme == XNNPACK ? flushed(values) : values;
}

DEFINE_TEAM_REDUCTION(team_extremes, uint2, max)

KERNEL run(INPUT(float, x), OUTPUT(char, codes), OUTPUT(float, parameters), long scheme, SEGMENTS) {
    __local uint2 scratch[GROUP];
    const segment seg = THIS_SEGMENT;
    const long row = seg.row * row_length;
    ranges seen = empty_ranges();
    FOR_EACH_STEP (at, seg) {
        widen_ranges(&seen, read_values(TENSOR(x) + row + at, seg.end - at, scheme));
    }
    const uint2 own = (uint2)(max_of_lanes(seen.below), max_of_lanes(AS(uint)(seen.above)));
    const float2 extremes = as_float2(team_extremes(seg, own & ~SIGN_BIT, scratch));

    const choice chosen = choose(extremes.x, extremes.y, scheme);
    if (leads(seg)) {
        vstore2((float2)(chosen.scale, (float)chosen.zero_point), seg.row, TENSOR(parameters));
    }
    FOR_EACH_STEP (at, seg) {
        const floatv steps =
            read_values(TENSOR(x) + row + at, seg.end - at, scheme) * chosen.factor;
        const intv rounded =
            scheme == XNNPACK ? round_half_even(steps) : round_like_litert(steps, at, row_length);
        STORE_CODES(dtype_int8, TENSOR(codes) + row + at, seg.end - at,
                    clamp_codes(rounded + chosen.zero_point, -128 + (scheme == SYMMETRIC), 127));
    }
}
