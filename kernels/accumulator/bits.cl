/* The width of the greatest and the least sum that a row of weights can reach. `codes` holds the
 * inputs' extremes less their zero point, and the weights' flip. */
#include "common/segments.h"
#include "matmul/centred.h"

#define SUM(a, b) ((a) + (b))
DEFINE_TEAM_REDUCTION(team_sum, long2, SUM)

KERNEL run(INPUT(uchar, weights), OUTPUT(int, bits), PARAMETER(zero_point), PARAMETER(bias),
           int4 codes, SEGMENTS) {
    __local long2 scratch[GROUP];
    const segment seg = THIS_SEGMENT;
    __global const uchar *row = TENSOR(weights) + seg.row * row_length;
    const int zero = value_at_uchar(PARAMETER_OF(zero_point), seg.row) ^ codes.z;
    long2 sums = 0; /* of the positive weights, and of the negative ones */
    FOR_EACH_STEP (k, seg) {
        const long count = min(seg.end - k, (long)LANES);
        const intv centred = flipped(read_uchar(row + k, count), codes.z) - zero;
        /* Lanes beyond the row read as the code 0. */
        const int spare = (LANES - (int)count) * (codes.z - zero);
        sums.x += sum_of_lanes(max(centred, (intv)(0))) - max(spare, 0);
        sums.y += sum_of_lanes(min(centred, (intv)(0))) - min(spare, 0);
    }
    sums = team_sum(seg, sums, scratch);
    if (!leads(seg)) return;
    const long start = value_at_int(PARAMETER_OF(bias), seg.row);
    const long greatest = start + sums.x * codes.y + sums.y * codes.x;
    const long least = start + sums.x * codes.x + sums.y * codes.y;
    TENSOR(bits)[seg.row] = 65 - (int)clz(max(greatest, ~least));
}
