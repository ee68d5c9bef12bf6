/* The reverse of pack.cl. An item writes a code. */
#include "common/segments.h"
#include "grouped/layout.h"

KERNEL run(OUTPUT(char, codes), INPUT(uchar, packed), LAYOUT, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    __global const uint *words = (__global const uint *)TENSOR(packed);
    FOR_EACH_STEP (k, seg) {
        const uint word = words[word_index(seg.row, word_of(k), column_words, panel_log2)];
        const int field = word >> shift_of(k) & FIELD_MASK;
        TENSOR(codes)[seg.row * depth + k] = (char)CODE_OF(field);
    }
}
