#include "common/reduction.h"
#include "common/soft_float.h"

KERNEL run(OUTPUT(float, scales), INPUT(uint2, partials), FOLD, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    FOR_EACH_STEP (output, part) {
        uint2 range = 0;
        FOR_EACH_PARTIAL (index, output) range = max(range, TENSOR(partials)[index]);
        TENSOR(scales)[output] = divide(as_float(max(range.x, range.y)), 127.0f);
    }
}
