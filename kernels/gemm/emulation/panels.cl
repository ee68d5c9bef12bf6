/* Lays an operand out as layout.h says, with zeros beyond its lines and its depth. */
#include "gemm/emulation/layout.h"
#include "gemm/factor.h"

/* Bits below the significand's are dropped, which makes tf32 of a float32. */
INLINE int word_of(float value, int least_exponent) {
    const int bits = as_int(value) & INT_MAX, sign = as_int(value) < 0 ? NEGATIVE : 0;
    const int zero = EXPONENT_OF_ZERO * (1 << EXPONENT_SHIFT), field = bits >> 23;
    const int whole = (bits & 0x7fe000) | (field ? 1 << 23 : 0);
    if (field == 255) return zero + NOT_FINITE + sign + (whole == 1 << 23);
    const int exponent = max(field - 127, least_exponent);
    const int significand = whole >> min(23 - POINT + exponent - (max(field, 1) - 127), 31);
    return significand ? exponent * (1 << EXPONENT_SHIFT) + sign + significand : zero;
}

INLINE float value_of(int word) {
    const int exponent = word >> EXPONENT_SHIFT, significand = word & SIGNIFICAND;
    if (word & NOT_FINITE || (significand && abs(exponent) > 100)) return NAN;
    if (!significand) return 0;
    return (float)(word & NEGATIVE ? -significand : significand) * power_of_two(exponent - POINT);
}

INLINE int with_e8m0(int word, float scale) {
    if (isnan(scale)) return word_of(NAN, 0);
    const bool is_ordinary = word & SIGNIFICAND && !(word & NOT_FINITE);
    return is_ordinary ? word + ((as_int(scale) >> 23) - 127) * (1 << EXPONENT_SHIFT) : word;
}

/* Two rules sum alternate pairs, or alternate elements, apart. Each half comes to lie together. */
INLINE int k_at(int place, int rule) {
    if (rule == WIDENED_FP8) return (place & ~30) + (place & 14) * 2 + (place & 16) / 8;
    return rule == CDNA3_FP8 ? (place & ~15) + (place & 7) * 2 + (place & 8) / 8 : place;
}

/* `exponent` is the rule's own for this operand. */
INLINE int2 entry_of(const factor *line, int k, int rule, int exponent) {
    const float element = element_at(line, k);
    if (rule == EXACT) {
        const float whole =
            element * power_of_two(-exponent / 2) * power_of_two(-exponent - -exponent / 2);
        const float low = isfinite(whole) ? whole - (float)(int)(whole * (1 / LIMB)) * LIMB : 0;
        return (int2)((int)low, as_int(whole));
    }
    if (rule == BLOCKS_OF_FP4) return (int2)(word_of(scale_at(line, k), exponent), as_int(element));
    int word = word_of(element, exponent);
    if (rule == ALIGNED_MX) word = with_e8m0(word, scale_at(line, k));
    return (int2)(word, as_int(value_of(word)));
}

/* `form` is the rule, its exponent, and a matrix's lines without padding and with it. */
KERNEL run(FACTOR, OUTPUT(int, panels), int4 form, int width, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const int within = (int)(seg.row % form.w), in_panel = within % width;
    factor line = THIS_FACTOR;
    select_line(&line, (int)(seg.row / form.w) * form.z + min(within, form.z - 1));
    __global int *to = TENSOR(panels) + (seg.row - in_panel) * row_length * 2 + in_panel;
    FOR_EACH_STEP (at, seg) {
        const int k = k_at((int)at, form.x);
        int2 entry = (int2)(form.x == EXACT ? 0 : word_of(0, 0), 0);
        if (k < line.depth && within < form.z) entry = entry_of(&line, k, form.x, form.y);
        to[2 * at * width] = entry.x;
        to[(2 * at + 1) * width] = entry.y;
    }
}
