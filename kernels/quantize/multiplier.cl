#include "common/segments.h"
#include "common/soft_float.h"

KERNEL run(PARAMETER(scale), OUTPUT(int, multipliers), OUTPUT(int, shifts), OUTPUT(int, refused),
           SEGMENTS) {
    const segment part = THIS_SEGMENT;
    FOR_EACH_STEP (at, part) {
        const binary_real real = BINARY_AT(SCALE, PARAMETER_OF(scale), at);
        const int2 split = split_scale(real);
        const bool fits = split.y <= 30 && !(real.negative && real.mantissa);
        if (!fits && refused_buffer) atomic_or(TENSOR(refused), 1);
        TENSOR(multipliers)[at] = split.x;
        TENSOR(shifts)[at] = split.y;
    }
}
