/* A team takes a whole row. */
#include "arch/nvidia/dependent_launch.h"
#include "common/segments.h"
#include "nn/softmax.h"

#define BITS (8 * (int)sizeof(STORED(RESULT)))

INLINE long plus(long a, long b) { return a + b; }
DEFINE_TEAM_REDUCTION(team_greatest, int, max)
DEFINE_TEAM_REDUCTION(team_sum, long, plus)

#define POWER_AT(column) TENSOR(table)[greatest - (row[column] ^ x_sign_bit)]

KERNEL run(INPUT(uchar, x), int x_sign_bit, INPUT(int, table), OUTPUT(STORED(RESULT), result),
           long result_sign_bit, long in_floats, float scale, long zero_point, SEGMENTS) {
    __local int maxima[GROUP];
    __local long sums[GROUP];
    const segment seg = THIS_SEGMENT;
    __global const uchar *row = TENSOR(x) + seg.row * row_length;
    __global STORED(RESULT) *shares = TENSOR(result) + seg.row * row_length;
    griddepcontrol_wait_and_launch();

    int greatest = 0;
    FOR_EACH_STEP (column, seg) greatest = max(greatest, row[column] ^ x_sign_bit);
    greatest = team_greatest(seg, greatest, maxima);

    long sum = 0;
    if (!in_floats) {
        FOR_EACH_STEP (column, seg) sum += addend_of(POWER_AT(column));
    }
    sum = team_sum(seg, sum, sums);
    if (!seg.exists) return;

    if (in_floats) {
        /* The order of a float sum decides its bits, so each member adds up the whole row. */
        float total = 0.0f;
        for (long column = 0; column < row_length; column++) total += as_float(POWER_AT(column));
        const float factor = float_factor_of(total, scale);
        FOR_EACH_STEP (column, seg) {
            const int share =
                float_share(POWER_AT(column), factor, (int)zero_point, (int)result_sign_bit, BITS);
            shares[column] = (STORED(RESULT))(share ^ result_sign_bit);
        }
        return;
    }
    const fixed_divisor divisor = fixed_divisor_of(sum, BITS);
    FOR_EACH_STEP (column, seg)
        shares[column] = (STORED(RESULT))(fixed_share(POWER_AT(column), divisor) ^ result_sign_bit);
}
