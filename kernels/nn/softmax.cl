/* A team takes a whole row. */
#include "arch/nvidia/dependent_launch.h"
#include "common/segments.h"
#include "nn/softmax.h"

#define BITS (8 * (int)sizeof(STORED(RESULT)))

INLINE long plus(long a, long b) { return a + b; }
DEFINE_TEAM_REDUCTION(team_greatest, int, max)
DEFINE_TEAM_REDUCTION(team_sum, long, plus)

#define POWER_AT(column) TENSOR(table)[greatest - (row[column] ^ x_sign_bit)]
#define AT_ONCE 4 /* powers that an item fetches for its team */

/* The order of a float sum decides its bits, so each member adds up the whole row. They share the
 * loads, which would take far longer one after another. The whole group must call this. */
INLINE float total_in_order(segment seg, __global const uchar *row, long length, int sign_bit,
                            __global const int *of_greatest, __local float4 *powers) {
    __local float4 *teams = powers + get_local_id(0) - seg.member;
    float total = 0.0f;
    for (long first = 0; first < length; first += AT_ONCE * seg.team) {
        float own[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            const long column = first + AT_ONCE * seg.member + i;
            own[i] = column < seg.end ? as_float(*(of_greatest - (row[column] ^ sign_bit))) : 0.0f;
        }
        teams[seg.member] = vload4(0, own);
        barrier(CLK_LOCAL_MEM_FENCE);
        const int members = (int)min((length - first + AT_ONCE - 1) / AT_ONCE, (long)seg.team);
        for (int i = 0; i < members; i++)
            total = total + teams[i].x + teams[i].y + teams[i].z + teams[i].w;
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    return total;
}

KERNEL run(INPUT(uchar, x), int x_sign_bit, INPUT(int, table), OUTPUT(STORED(RESULT), result),
           long result_sign_bit, long in_floats, long divides, float scale, long zero_point,
           SEGMENTS) {
    __local int maxima[GROUP];
    __local long sums[GROUP];
    __local float4 powers[GROUP];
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
    const float total = total_in_order(seg, row, in_floats ? row_length : 0, x_sign_bit,
                                       TENSOR(table) + greatest, powers);
    if (!seg.exists) return;

    if (in_floats) {
        const float factor = float_factor_of(total, scale);
        FOR_EACH_STEP (column, seg) {
            const int power = POWER_AT(column), zero = (int)zero_point, sign = (int)result_sign_bit;
            const int share = divides ? divided_share(power, scale, total, zero, sign, BITS)
                                      : float_share(power, factor, zero, sign, BITS);
            shares[column] = (STORED(RESULT))(share ^ result_sign_bit);
        }
        return;
    }
    const fixed_divisor divisor = fixed_divisor_of(sum, BITS);
    FOR_EACH_STEP (column, seg)
        shares[column] = (STORED(RESULT))(fixed_share(POWER_AT(column), divisor) ^ result_sign_bit);
}
