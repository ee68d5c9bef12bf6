/* A range is the bits of two magnitudes: of min(x, 0) and of max(x, 0). Comparing bits is exact on
 * every device, and carries a NaN through wherever it stands. */
#pragma once
#include "common/soft_float.h"
#include "common/vectors.h"

typedef struct {
    uintv below; /* with the sign bit set */
    intv above;
} ranges;

INLINE ranges empty_ranges(void) {
    const ranges empty = {(uintv)(SIGN_BIT), (intv)(0)};
    return empty;
}

INLINE void widen_ranges(ranges *running, floatv floats) {
    running->below = max(running->below, AS(uint)(floats));
    running->above = max(running->above, AS(int)(floats));
}
