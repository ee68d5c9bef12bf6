/* The squared error that each candidate scale would give, with its best zero point. A lane is a
 * candidate, and adds up its bins in a fixed order, so all devices agree. Values are measured in
 * steps, which keeps their squares within float32 whatever the data's magnitude. */
#include "calibrate/calibration.h"
#include "common/rounding.h"
#include "common/segments.h"

/* Anything smaller rounds to 0 under every candidate, and so favours none. */
#define DEPTH (33 * BINS_PER_OCTAVE)

/* The values of one sign. */
typedef struct {
    __global const ulong *counts;
    uint amax;
    float widest_scale;
} side;

#define FOR_EACH_FILLED_BIN(bin, values) \
    for (int bin = (int)((values).amax >> BIN_SHIFT), last = max(bin - DEPTH, 0); bin > last; \
         bin--) \
        if ((values).counts[bin])

INLINE float2 ends_of(side values, int bin) {
    return (float2)(divide(as_float(bin << BIN_SHIFT), values.widest_scale),
                    divide(as_float(top_of(bin, values.amax)), values.widest_scale));
}

/* Half of what a side's error falls by if it gets one code more than `codes`. */
INLINE floatv worth_of_a_code(side values, floatv shrinkage, floatv codes) {
    floatv total = 0.0f;
    FOR_EACH_FILLED_BIN(bin, values) {
        const float2 ends = ends_of(values, bin);
        const floatv excess = (ends.x + ends.y) * 0.5f * shrinkage - (codes + 0.5f);
        if (!any(excess > 0.0f)) break;
        total += (float)values.counts[bin] * fmax(excess, (floatv)(0.0f));
    }
    return total;
}

/* Each further code is worth less to a side, so bisection finds the best split. */
INLINE floatv best_codes_below(side below, side above, floatv shrinkage, int levels) {
    floatv codes = 0.0f;
    for (int more = (levels + 1) / 2; more > 0; more /= 2) {
        const floatv trial = codes + (float)more;
        const floatv gain = worth_of_a_code(below, shrinkage, trial - 1.0f);
        const floatv loss = worth_of_a_code(above, shrinkage, (float)levels - trial);
        codes = gain > loss ? trial : codes;
    }
    return codes;
}

/* Takes a bin's values as spread evenly over it. A whole step's squared error integrates to 1/12,
 * and the stretch from a code to `rest` beyond it to rest**3 / 3. This gives 3 times the sum. */
INLINE floatv error_of(side values, floatv shrinkage, floatv codes) {
    floatv total = 0.0f;
    FOR_EACH_FILLED_BIN(bin, values) {
        const float2 ends = ends_of(values, bin);
        const floatv from = ends.x * shrinkage, to = ends.y * shrinkage;
        const floatv first = CONVERT(float)(nearest_even(fmin(from, codes)));
        const floatv final = CONVERT(float)(nearest_even(fmin(to, codes)));
        const floatv a = from - first, b = to - final;
        floatv mean = a * a + a * b + b * b;
        if (any(first != final)) {
            const floatv integral = (final - first) * 0.25f + (b * b * b - a * a * a);
            mean = first != final ? divide_lanes(integral, to - from) : mean;
        }
        total += (float)values.counts[bin] * mean;
    }
    return total;
}

KERNEL run(OUTPUT(float, errors), OUTPUT(float, codes_below), INPUT(ulong, counts),
           INPUT(uint, range), INPUT(float, widest_scales), long channels, long levels,
           long symmetric, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    __global const ulong *counts = TENSOR(counts) + seg.row * BINS;
    const uint2 amax = amax_of(TENSOR(range), channels, seg.row);
    const side below = {counts + NEGATIVE_BINS, amax.x, TENSOR(widest_scales)[seg.row]};
    const side above = {counts, amax.y, below.widest_scale};
    FOR_EACH_STEP (at, seg) {
        float lanes[LANES];
        FOR_EACH_LANE (lane) lanes[lane] = shrinkage_of((int)at + lane);
        const floatv shrinkage = VLOAD(0, lanes);
        floatv codes = (float)(levels / 2 + 1);
        if (!symmetric) codes = best_codes_below(below, above, shrinkage, (int)levels);
        const floatv error =
            error_of(below, shrinkage, codes) + error_of(above, shrinkage, (float)levels - codes);
        const long place = seg.row * CANDIDATES + at;
        WRITE(float)(TENSOR(errors) + place, LANES, divide_lanes(error, shrinkage * shrinkage));
        WRITE(float)(TENSOR(codes_below) + place, LANES, codes);
    }
}
