/* Each runtime has its own code for a NaN, and some for a value that overflows their integers. */
#pragma once
#include "common/vectors.h"

/* `strays` has the greatest magnitude of x that keeps its steps, and what the others get instead.
 */
INLINE floatv tamed(floatv steps, floatv x, float2 strays) {
    return ((steps == steps) & (fabs(x) <= strays.x)) ? steps : (floatv)(strays.y);
}
