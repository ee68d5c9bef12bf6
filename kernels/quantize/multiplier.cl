#include "common/segments.h"
#include "common/soft_float.h"

KERNEL run(PARAMETER(scale), OUTPUT(int, multipliers), OUTPUT(int, shifts), OUTPUT(int, refused),
           SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (at, seg) {
        const binary_float number = BINARY_AT(SCALE, PARAMETER_OF(scale), at);
        const int2 split = split_scale(number);
        const bool fits = split.y <= 30 && !(number.negative && number.mantissa);
        if (!fits && refused_buffer) atomic_or(TENSOR(refused), 1);
        TENSOR(multipliers)[at] = split.x;
        TENSOR(shifts)[at] = split.y;
    }
}
