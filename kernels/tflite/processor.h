/* What LiteRT's results owe to the way that it uses an x86 processor. */
#pragma once
#include "common/soft_float.h"
#include "common/vectors.h"

/* Its optimized kernels take a row in groups, and what is left over in other arithmetic. This is a
 * mask of the lanes, from place `at` on, that lie in a whole group. */
INLINE intv in_whole_group(long at, long row_length, int group) {
    const int places[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return VLOAD(0, places) < (int)min(row_length / group * group - at, 16l);
}

/* Its delegate runs with subnormal operands and results replaced by zeros of the same sign. */
INLINE floatv flushed(floatv x) {
    return AS(float)(AS(uint)(x) & (fabs(x) < FLT_MIN ? (uintv)(SIGN_BIT) : (uintv)(UINT_MAX)));
}
