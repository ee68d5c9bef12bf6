#include "common/segments.h"

KERNEL run(OUTPUT(uint, words), SEGMENTS) {
    const segment part = THIS_SEGMENT;
    FOR_EACH_STEP (at, part) TENSOR(words)[at] = 0;
}
