/* The kernel's side of clq_pass_divisor: division by a number that the host knows. */
#pragma once
#include "common/types.h"

/* `divisor` is the number, a multiplier and a shift. The dividend is not negative. */
INLINE int quotient_by(int dividend, int4 divisor) {
    return (int)(mul_hi(2 * (uint)dividend, (uint)divisor.y) >> divisor.z);
}

/* Returns the remainder, and leaves the quotient in the dividend's place. */
INLINE int take_remainder(int *dividend, int4 divisor) {
    const int whole = *dividend;
    *dividend = quotient_by(whole, divisor);
    return whole - *dividend * divisor.x;
}
