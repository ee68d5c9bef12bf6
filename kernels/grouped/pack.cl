/* An item writes a word. */
#include "common/segments.h"
#include "grouped/layout.h"

INLINE uint packed_word(__global const char *column, uint word, uint length) {
    uint fields = 0;
    UNROLLED for (uint field = 0; field < WORD_FIELDS; field++) {
        const uint k = k_of(word, field);
        fields |= (uint)FIELD_OF(k < length ? column[k] : 0) << field * FIELD_BITS;
    }
    return fields;
}

KERNEL run(INPUT(char, codes), OUTPUT(uchar, packed), LAYOUT, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    __global uint *words = (__global uint *)TENSOR(packed);
    __global const char *column = TENSOR(codes) + seg.row * depth;
    const uint length = seg.row < columns ? depth : 0;
    FOR_EACH_STEP (word, seg) {
        words[word_index(seg.row, word, column_words, panel_log2)] =
            packed_word(column, word, length);
    }
}
