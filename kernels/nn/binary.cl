/* Add, subtract and multiply, on codes that broadcast. */
#include "arch/nvidia/dependent_launch.h"
#include "common/axes.h"
#include "epilogue/binary.h"
#include "nn/codes.h"

/* Along a row, an operand moves on by one or stays in place. */
INLINE intv read_operand(__global const CODE_BITS *row, long step, long column, long count,
                         int sign_bit) {
    return step ? read_codes(row + column, count, sign_bit) : (intv)((*row ^ sign_bit) - sign_bit);
}

#ifdef IN_LINES
INLINE line read_operand_line(__global const uchar *row, long step, long column, long count) {
    return step ? read_up_to(row + column, count) : line_of_byte(*row);
}

/* The method is a constant. Only the operands must be unsigned, since a result's sign shows only in
 * its limits. */
INLINE void combine_segment(int method, binary_rule by, __global const uchar *a,
                            __global const uchar *b, long2 steps, int sign_bit,
                            __global uchar *result, segment seg) {
    const line signs = line_of_byte(sign_bit);
    by.output.w = method;
    by.codes.lo += sign_bit;
    NOT_UNROLLED for (long column = seg.begin; column < seg.end; column += LINE) {
        const long count = seg.end - column;
        write_up_to(result + column, count,
                    combined_line(&by, read_operand_line(a, steps.x, column, count) ^ signs,
                                  read_operand_line(b, steps.y, column, count) ^ signs));
    }
}
#endif

KERNEL run(CODES(a), INPUT(CODE_BITS, b), OUTPUT(CODE_BITS, result), long2 steps,
           INPUT(long, outer), long outer_axes, BINARY_RULE, SEGMENTS) {
    const binary_rule rule = THIS_BINARY_RULE;
    const segment seg = THIS_SEGMENT;
    griddepcontrol_wait_and_launch();
    const long2 start = outer_offsets(TENSOR(outer), outer_axes, seg.row);
#ifdef IN_LINES
    UNROLLED for (int method = SHIFTED_SUM; method <= FUSED_SUM; method++) {
        if (rule.output.w != method || row_length <= LANES) continue;
        combine_segment(method, rule, TENSOR(a) + start.x, TENSOR(b) + start.y, steps, a_sign_bit,
                        TENSOR(result) + seg.row * row_length, seg);
        return;
    }
#endif
    FOR_EACH_STEP (column, seg) {
        const long count = seg.end - column;
        const intv left = read_operand(TENSOR(a) + start.x, steps.x, column, count, a_sign_bit);
        const intv right = read_operand(TENSOR(b) + start.y, steps.y, column, count, a_sign_bit);
        write_bits(TENSOR(result) + seg.row * row_length + column, count,
                   combined(&rule, left, right));
    }
}
