/* An item writes a word. `layout` is the bits, the panels' width as a power of two, K and N. */
#include "common/segments.h"
#include "grouped/layout.h"

INLINE uint gather(__global const char *column, uint word, uint depth, int bits) {
    uint fields = 0;
    UNROLLED for (uint field = 0; field < 8; field++) {
        if (field * bits == 32) break;
        const uint k = k_of(word, field, bits);
        fields |= (uint)((k < depth ? column[k] : 0) + stored_zero(bits)) << field * bits;
    }
    return fields;
}

KERNEL run(INPUT(char, codes), OUTPUT(uchar, packed), int4 layout, long column_words, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    __global uint *words = (__global uint *)TENSOR(packed);
    __global const char *column = TENSOR(codes) + part.row * layout.z;
    const uint depth = part.row < layout.w ? layout.z : 0;
    FOR_EACH_STEP (word, part) {
        words[word_index(part.row, word, column_words, layout.y)] =
            layout.x == 4 ? gather(column, word, depth, 4) : gather(column, word, depth, 8);
    }
}
