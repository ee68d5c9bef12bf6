/* The reverse of pack.cl. An item writes a code. */
#include "common/segments.h"
#include "grouped/layout.h"

KERNEL run(OUTPUT(char, codes), INPUT(uchar, packed), int4 layout, long column_words, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    __global const uint *words = (__global const uint *)TENSOR(packed);
    const int bits = layout.x;
    FOR_EACH_STEP (k, part) {
        const uint word = words[word_index(part.row, word_of(k, bits), column_words, layout.y)];
        const int stored = word >> shift_of(k, bits) & ((1 << bits) - 1);
        TENSOR(codes)[part.row * row_length + k] = (char)(stored - stored_zero(bits));
    }
}
