/* The 64-bit sums of int16 [batches, addends, columns] over the addends. A team takes one. */
#include "common/segments.h"

DEFINE_TEAM_REDUCTION(team_sum, long, PLUS)

KERNEL run(INPUT(short, x), OUTPUT(long, sums), long columns, SEGMENTS) {
    __local long scratch[GROUP];
    const segment seg = THIS_SEGMENT;
    const long batch = seg.row / columns;
    __global const short *first = TENSOR(x) + seg.row + batch * (row_length - 1) * columns;
    long sum = 0;
    FOR_EACH_STEP (addend, seg) sum += first[addend * columns];
    sum = team_sum(seg, sum, scratch);
    if (leads(seg)) TENSOR(sums)[seg.row] = sum;
}
