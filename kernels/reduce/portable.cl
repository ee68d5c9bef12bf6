#include "common/vectors.h"

typedef intv running_sum;

INLINE running_sum add_codes(running_sum sum, VECTOR(STORED(CODE)) codes) {
    return sum + CONVERT(int)(codes);
}

INLINE int total_of(running_sum sum) { return sum_of_lanes(sum); }

#include "reduce/row_sums.h"
