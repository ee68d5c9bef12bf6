/* From floats to the terms of terms.h. */
#pragma once
#include "common/rounding.h"
#include "grouped/terms.h"

#define GREATEST_BFLOAT16 0x1.fep127f

typedef struct {
    VECTOR(ushort) high, low;
} two_terms;

/* The greatest floats would round to infinity. */
INLINE floatv kept_finite(floatv floats) {
    return clamp_floats(floats, -GREATEST_BFLOAT16, GREATEST_BFLOAT16);
}

INLINE two_terms terms_of(floatv floats) {
    const intv finite = isfinite(floats);
    const VECTOR(ushort) high = narrow_dtype_bfloat16(finite ? kept_finite(floats) : floats);
    const floatv rest = (floats - widen_dtype_bfloat16(high)) * LOW_TERM_GAIN;
    const two_terms terms = {high,
                             narrow_dtype_bfloat16(finite ? kept_finite(rest) : (floatv)(0.0f))};
    return terms;
}
