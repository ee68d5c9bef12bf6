/* LiteRT's softmax of int16 codes. A team takes a whole row. `powers` has the exponential of each
 * distance below the row's greatest code, and `reciprocals` has 1 / (1 + f) for each 16-bit
 * fraction f, both with 15 bits of fraction. */
#include "arch/nvidia/dependent_launch.h"
#include "common/segments.h"

DEFINE_TEAM_REDUCTION(team_greatest, int, max)
DEFINE_TEAM_REDUCTION(team_sum, long, PLUS)

KERNEL run(INPUT(short, x), INPUT(short, powers), INPUT(short, reciprocals), OUTPUT(short, result),
           SEGMENTS) {
    __local int maxima[GROUP];
    __local long sums[GROUP];
    const segment seg = THIS_SEGMENT;
    __global const short *row = TENSOR(x) + seg.row * row_length;
    griddepcontrol_wait_and_launch();
    int greatest = SHRT_MIN;
    FOR_EACH_STEP (column, seg) greatest = max(greatest, (int)row[column]);
    greatest = team_greatest(seg, greatest, maxima);
    long sum = 0;
    FOR_EACH_STEP (column, seg) sum += TENSOR(powers)[greatest - row[column]];
    sum = team_sum(seg, sum, sums);
    if (!seg.exists) return;

    /* The sum is 2**exponent * (1 + f). It is never 0, but a table might say so. */
    const int exponent = 63 - (int)clz(max(sum, 2L));
    const long rounded = (((ulong)sum << (63 - exponent) >> 46) + 1) >> 1;
    const long reciprocal = TENSOR(reciprocals)[clamp(rounded - 65536, 0L, 65535L)];
    FOR_EACH_STEP (column, seg) {
        const long product = TENSOR(powers)[greatest - row[column]] * reciprocal;
        const long share = (product + (1L << exponent >> 1)) >> exponent;
        TENSOR(result)[seg.row * row_length + column] = (short)clamp(share, 0L, (long)SHRT_MAX);
    }
}
