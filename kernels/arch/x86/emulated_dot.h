/* What the stand-ins for VNNI and AMX share. */
#pragma once
#include "common/types.h"

INLINE int16 code_in(int16 words, int bit, bool is_signed) {
    return is_signed ? words << (24 - bit) >> 24 : words >> bit & 255;
}

/* In each lane, the wrapping sum and the dot product of two words of four codes. */
INLINE int16 emulated_dot(int16 sums, int16 a, bool a_signed, int16 b, bool b_signed) {
    int16 dot = 0;
    UNROLLED for (int bit = 0; bit < 32; bit += 8) {
        dot += code_in(a, bit, a_signed) * code_in(b, bit, b_signed);
    }
    return as_int16(as_uint16(sums) + as_uint16(dot));
}
