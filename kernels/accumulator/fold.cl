/* Adds the bias to the fast product's sums, and wraps them to the accumulator's width. */
#include "accumulator/accumulator.h"
#include "common/segments.h"

KERNEL run(INPUT(int, sums), OUTPUT(uchar, result), PARAMETER(bias), RULE, SEGMENTS) {
    const rule by = THIS_RULE;
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (column, seg) {
        const long count = seg.end - column, index = seg.row * row_length + column;
        accumulator held = starting_from(&by, values_at_int(PARAMETER_OF(bias), column, count));
        add_products(&held, &by, read_int(TENSOR(sums) + index, count));
        store_sums(held, &by, TENSOR(result), index, count);
    }
}
