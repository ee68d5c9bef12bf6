/* Adds the bias to the fast product's sums, and wraps them to the accumulator's width. */
#include "accumulator/accumulator.h"
#include "common/segments.h"

KERNEL run(INPUT(int, sums), OUTPUT(uchar, result), PARAMETER(bias), RULE, SEGMENTS) {
    const rule by = THIS_RULE;
    const segment part = THIS_SEGMENT;
    FOR_EACH_STEP (column, part) {
        const long count = part.end - column, index = part.row * row_length + column;
        accumulator held = starting_from(&by, values_at_int(PARAMETER_OF(bias), column, count));
        add_products(&held, &by, read_int(TENSOR(sums) + index, count));
        store_sums(held, &by, TENSOR(result), index, count);
    }
}
