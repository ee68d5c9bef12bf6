/* Add, subtract and multiply, on codes that broadcast. */
#include "common/axes.h"
#include "epilogue/binary.h"
#include "nn/codes.h"

/* Along a row, an operand moves on by one or stays in place. */
INLINE intv read_operand(__global const uchar *row, long step, long column, long count,
                         int sign_bit) {
    return step ? read_codes(row + column, count, sign_bit) : (intv)((*row ^ sign_bit) - sign_bit);
}

KERNEL run(CODES(a), INPUT(uchar, b), OUTPUT(uchar, result), long2 steps, INPUT(long, outer),
           long outer_axes, BINARY_RULE, SEGMENTS) {
    const binary_rule rule = THIS_BINARY_RULE;
    const segment seg = THIS_SEGMENT;
    const long2 start = outer_offsets(TENSOR(outer), outer_axes, seg.row);
    FOR_EACH_STEP (column, seg) {
        const long count = seg.end - column;
        const intv left = read_operand(TENSOR(a) + start.x, steps.x, column, count, a_sign_bit);
        const intv right = read_operand(TENSOR(b) + start.y, steps.y, column, count, a_sign_bit);
        write_uchar(TENSOR(result) + seg.row * row_length + column, count,
                    CONVERT(uchar)(combined(&rule, left, right) & 255));
    }
}
