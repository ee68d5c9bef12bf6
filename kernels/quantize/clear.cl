#include "common/segments.h"

KERNEL run(OUTPUT(uint, words), SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (at, seg) TENSOR(words)[at] = 0;
}
