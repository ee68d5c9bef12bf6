/* A team takes a whole row. The table holds the exponential of each distance below the row's
 * greatest code: as the bits of a float32, or else with 31 fractional bits. */
#include "common/segments.h"
#include "common/soft_float.h"

#define BITS (8 * (int)sizeof(STORED(RESULT)))
#define TOP ((1 << BITS) - 1)

INLINE long plus(long a, long b) { return a + b; }
DEFINE_TEAM_REDUCTION(team_greatest, int, max)
DEFINE_TEAM_REDUCTION(team_sum, long, plus)

INLINE long over_power_of_two(long x, int exponent) {
    return (x + (1L << (exponent - 1))) >> exponent;
}

INLINE long times(long a, long b) { return over_power_of_two(a * b, 31); }

/* 1 / d with 30 fractional bits is 1 / 2d with 31. `divisor` is from a half to 1, with 31. Three
 * steps of Newton's method, with 29 fractional bits, start from 48 / 17 - 32 / 17 * d. */
INLINE long half_reciprocal(long divisor) {
    long guess = 1515870810 + times(divisor, -1010580540);
    for (int step = 0; step < 3; step++) {
        guess += 4 * times(guess, (1 << 29) - times(divisor, guess));
    }
    return min(2 * guess, (long)INT_MAX);
}

/* LiteRT's float kernel adds a half and truncates for uint8 alone, and ignores its zero point. */
INLINE int float_share(float share, int zero_point, int sign_bit) {
    const float bounded = fmin(share, 2.0f * TOP);
    const int code = sign_bit ? (int)round(bounded) + zero_point + sign_bit : (int)(bounded + 0.5f);
    return clamp(code, 0, TOP) ^ sign_bit;
}

#define POWER_AT(column) TENSOR(table)[greatest - (row[column] ^ x_sign_bit)]

KERNEL run(INPUT(uchar, x), int x_sign_bit, INPUT(int, table), OUTPUT(STORED(RESULT), result),
           long result_sign_bit, long in_floats, float scale, long zero_point, SEGMENTS) {
    __local int maxima[GROUP];
    __local long sums[GROUP];
    const segment seg = THIS_SEGMENT;
    __global const uchar *row = TENSOR(x) + seg.row * row_length;
    __global STORED(RESULT) *shares = TENSOR(result) + seg.row * row_length;

    int greatest = 0;
    FOR_EACH_STEP (column, seg) greatest = max(greatest, row[column] ^ x_sign_bit);
    greatest = team_greatest(seg, greatest, maxima);

    long sum = 0;
    if (!in_floats) {
        FOR_EACH_STEP (column, seg) sum += over_power_of_two(POWER_AT(column), 12);
    }
    sum = team_sum(seg, sum, sums);
    if (!seg.exists) return;

    if (in_floats) {
        /* The order of a float sum decides its bits, so each member adds up the whole row. */
        float total = 0.0f;
        for (long column = 0; column < row_length; column++) total += as_float(POWER_AT(column));
        const float factor = divide(1.0f, total * scale);
        FOR_EACH_STEP (column, seg) {
            const float share = as_float(POWER_AT(column)) * factor;
            shares[column] =
                (STORED(RESULT))float_share(share, (int)zero_point, (int)result_sign_bit);
        }
        return;
    }
    const int width = 64 - (int)clz(sum); /* 20 at least, since the greatest code adds 1 */
    const long factor = half_reciprocal(width > 31 ? sum >> (width - 31) : sum << (31 - width));
    FOR_EACH_STEP (column, seg) {
        const long share = over_power_of_two(times(factor, POWER_AT(column)), width + 11 - BITS);
        shares[column] = (STORED(RESULT))(min(share, (long)TOP) ^ result_sign_bit);
    }
}
