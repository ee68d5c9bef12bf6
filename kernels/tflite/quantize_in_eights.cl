/* The QUANTIZE of LiteRT's optimized kernels. A row is one input of the model. Its whole groups of
 * eight are multiplied by a reciprocal, with ties to even. The rest are divided in float64, with
 * ties away from zero. */
#include "common/rounding.h"
#include "common/segments.h"
#include "quantize/strays.h"

/* Only a quotient that float32 has rounded up to a tie comes out otherwise in float64. */
INLINE intv exactly_divided(floatv x, float scale, float2 strays) {
    const floatv quotient = tamed(divide_lanes(x, (floatv)(scale)), x, strays),
                 size = fabs(quotient);
    const intv is_short =
        (fabs(fraction_of(quotient)) == 0.5f) & (fma(size, (floatv)(scale), -fabs(x)) > 0.0f);
    return is_short ? round_truncate(quotient) : round_half_away(quotient);
}

KERNEL run(INPUT(float, x), float2 scale_and_factor, OUTPUT(STORED(CODE), codes), long zero_point,
           long low, long high, float2 strays, float reach_of_rest, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (at, seg) {
        const long index = seg.row * row_length + at, grouped = row_length / 8 * 8 - at;
        const floatv floats = read_float(TENSOR(x) + index, seg.end - at);
        intv steps = round_half_even(tamed(floats * scale_and_factor.y, floats, strays));
        if (grouped < LANES) {
            int places[LANES];
            FOR_EACH_LANE (lane) places[lane] = lane;
            steps = VLOAD(0, places) < (int)grouped
                        ? steps
                        : exactly_divided(floats, scale_and_factor.x,
                                          (float2)(reach_of_rest, strays.y));
        }
        STORE_CODES(CODE, TENSOR(codes) + index, seg.end - at,
                    clamp_codes(steps + (int)zero_point, (int)low, (int)high));
    }
}
