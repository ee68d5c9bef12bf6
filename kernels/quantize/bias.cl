/* Rounds twice, as NumPy does: the quotient to float64, and that to an integer. */
#include "common/segments.h"
#include "common/soft_float.h"

#define TOO_LARGE (1ul << 32)

INLINE ulong rounded_quotient(binary_float top, binary_float bottom) {
    if (!top.finite || !bottom.finite || !bottom.mantissa) return TOO_LARGE;
    if (!top.mantissa) return 0;
    ulong quotient = 0, remainder = top.mantissa;
    for (int bit = 0; bit < 56; bit++) {
        const bool fits = remainder >= bottom.mantissa;
        quotient = quotient << 1 | fits;
        remainder = (remainder - (fits ? bottom.mantissa : 0)) << 1;
    }
    quotient = quotient << 1 | (remainder != 0);
    const int excess = 64 - (int)clz(quotient) - 53;
    const int exponent = top.exponent - bottom.exponent - 56 + excess;
    if (exponent >= 0) return TOO_LARGE;
    return shift_right_to_even(shift_right_to_even(quotient, excess), -exponent);
}

KERNEL run(PARAMETER(bias), PARAMETER(scale), OUTPUT(int, codes), OUTPUT(int, overflow), SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (at, seg) {
        const binary_float top = BINARY_AT(BIAS, PARAMETER_OF(bias), at);
        const binary_float bottom = BINARY_AT(SCALE, PARAMETER_OF(scale), at);
        const long magnitude = (long)rounded_quotient(top, bottom);
        const long code = top.negative != bottom.negative ? -magnitude : magnitude;
        if (code != (int)code) atomic_or(TENSOR(overflow), 1);
        TENSOR(codes)[at] = (int)code;
    }
}
