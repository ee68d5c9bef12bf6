#include "calibrate/calibration.h"
#include "common/segments.h"

#define WHOLE (1 << 24) /* an exponent of 1 */

/* Stands for a weight column of zeros, whose input must shrink so as not to set the others' scale.
 * It is far below any real weight, yet leaves the factor and the divided input normal floats. */
#define NEGLIGIBLE 0x1p-64f

/* A product of repeated square roots, which unlike pow are the same on every device. */
INLINE float power(float base, int exponent) {
    float product = 1.0f;
    for (int bit = WHOLE; bit > 0; bit /= 2) {
        if (exponent & bit) product *= base;
        base = square_root(base);
    }
    return product;
}

INLINE float magnitude_of(__global const uint *range, long channels, long channel) {
    const uint2 amax = amax_of(range, channels, channel);
    return as_float(max(amax.x, amax.y));
}

KERNEL run(OUTPUT(float, factors), INPUT(uint, x_range), INPUT(uint, weight_range), long alpha,
           SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (channel, seg) {
        const float x = magnitude_of(TENSOR(x_range), row_length, channel);
        const float column = magnitude_of(TENSOR(weight_range), row_length, channel);
        const float weight = column > 0.0f ? column : NEGLIGIBLE;
        const float factor = divide(power(x, (int)alpha), power(weight, WHOLE - (int)alpha));
        TENSOR(factors)[channel] = x > 0.0f ? clamp(factor, FLT_MIN, FLT_MAX) : 1.0f;
    }
}
