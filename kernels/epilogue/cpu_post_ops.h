/* binary.h and lookup.h, on runs of lines of unsigned codes. */
#pragma once
#include "epilogue/binary.h"
#include "epilogue/cpu_stage.h"

/* The rule's method is a constant wherever this is inlined. */
INLINE line combined_line(const binary_rule *by, line a, line b) {
    int16 left[4], right[4], values[4];
    widen_line(left, a);
    widen_line(right, b);
    FOR_EACH_QUARTER (i) {
        left[i] -= by->codes.x, right[i] -= by->codes.y;
        values[i] =
            IS_FUSED_SUM(by->output.w)
                ? nearest_codes(fused_sum(by, convert_float16(left[i]), convert_float16(right[i])),
                                FAR_OUT)
                : combined_centred(by, left[i], right[i]);
    }
    const line_stage limits = {0, by->output.z, by->codes.z, by->codes.w};
    return packed_codes(limits, values, false);
}

INLINE void combine_by(int method, binary_rule by, line *a, const line *b, int count) {
    by.output.w = method;
    NOT_UNROLLED for (int i = 0; i < count; i++)
        a[i] = combined_line(&by, a[i], b[i]);
}

/* The results replace a. */
static __attribute__((noinline)) void combine_lines(const binary_rule *rule, line *a, const line *b,
                                                    int count) {
    const binary_rule by = *rule;
    if (by.output.w == SHIFTED_SUM) {
        combine_by(SHIFTED_SUM, by, a, b, count);
    } else if (by.output.w == FLOAT_PRODUCT) {
        combine_by(FLOAT_PRODUCT, by, a, b, count);
    } else if (by.output.w == FUSED_SUM) {
        combine_by(FUSED_SUM, by, a, b, count);
    } else if (by.output.w == SWAPPED_FUSED_SUM) {
        combine_by(SWAPPED_FUSED_SUM, by, a, b, count);
    } else {
        /* These are long, so one copy of each serves the four quarters. */
        NOT_UNROLLED for (int i = 0; i < 4 * count; i++) {
            uchar16 *left = (uchar16 *)a + i;
            const uchar16 right = ((const uchar16 *)b)[i];
            *left = convert_uchar16(combined(&by, convert_int16(*left), convert_int16(right)));
        }
    }
}

#if X86_BITS
/* Each 16 entries are looked up by the code's low bits, and its high bits choose among those. */
INLINE line looked_up_line(__global const uchar *table, line codes) {
    line found[8];
    UNROLLED for (int i = 0; i < 8; i++) {
        const int4 low = as_int4(vload16(i, table));
        const int4 high = as_int4(vload16(i + 8, table));
        found[i] = vpshufb((line)(low, low, low, low), codes) |
                   vpshufb((line)(high, high, high, high), codes ^ (int)0x80808080);
    }
    UNROLLED for (int bit = 1; bit <= 3; bit++) {
        UNROLLED for (int i = 0; i < 4; i++) {
            if (i < 8 >> bit) found[i] = vpblendvb(found[i], found[i + (8 >> bit)], codes << bit);
        }
    }
    return found[0];
}
#endif

/* In place. */
static __attribute__((noinline)) void look_up_lines(__global const uchar *table, line *codes,
                                                    int count) {
#if X86_BITS
    NOT_UNROLLED for (int i = 0; i < count; i++)
        codes[i] = looked_up_line(table, codes[i]);
#else
    uchar *bytes = (uchar *)codes;
    _Pragma("unroll 8") for (int i = 0; i < count * LINE; i++) bytes[i] = table[bytes[i]];
#endif
}
