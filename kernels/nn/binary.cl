/* Add, subtract and multiply, in each of the ways that docs/reference/nn.md defines. */
#include "common/axes.h"
#include "nn/codes.h"

/* In the order of csrc/ops/nn/binary.c. */
enum { SUM, DIFFERENCE, PRODUCT, SHIFTED_SUM, FLOAT_PRODUCT };

/* Takes a code to the scale that both operands share, which has 20 more bits and is too fine for
 * requantize_double's cut-off. The factor is a half at most. */
INLINE intv on_shared_scale(intv centred, int multiplier, int shift) {
    const intv high = high_product(centred * (1 << 20), fixed_point(multiplier, shift));
    return (high + AS(int)(((1u << -shift) + AS(uint)(high >> 31)) >> 1)) >> -shift;
}

INLINE intv combined(intv a, intv b, int4 inputs, int4 output, float scale) {
    const int zero_point = output.z, method = output.w;
    if (method == SHIFTED_SUM) {
        return ((a * inputs.x + b * inputs.z + (1 << (-output.y - 1))) >> -output.y) + zero_point;
    }
    if (method == FLOAT_PRODUCT) return round_half_even(CONVERT(float)(a * b) * scale) + zero_point;
    intv exact = a * b;
    if (method != PRODUCT) {
        a = on_shared_scale(a, inputs.x, inputs.y);
        b = on_shared_scale(b, inputs.z, inputs.w);
        exact = method == SUM ? a + b : a - b;
    }
    return requantize_double(exact, fixed_point(output.x, output.y)) + zero_point;
}

/* Along a row, an operand moves on by one or stays in place. */
INLINE intv read_operand(__global const uchar *row, long step, long column, long count,
                         int sign_bit) {
    return step ? read_codes(row + column, count, sign_bit) : (intv)((*row ^ sign_bit) - sign_bit);
}

/* `inputs` is a's multiplier and shift, then b's. `output` is the result's, its zero point and the
 * method. `codes` is a's and b's zero points, then the clamp. */
KERNEL run(CODES(a), INPUT(uchar, b), OUTPUT(uchar, result), long2 steps, INPUT(long, outer),
           long outer_axes, int4 inputs, int4 output, int4 codes, float scale, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long2 start = outer_offsets(TENSOR(outer), outer_axes, seg.row);
    FOR_EACH_STEP (column, seg) {
        const long count = seg.end - column;
        const intv left = read_operand(TENSOR(a) + start.x, steps.x, column, count, a_sign_bit);
        const intv right = read_operand(TENSOR(b) + start.y, steps.y, column, count, a_sign_bit);
        write_codes(TENSOR(result) + seg.row * row_length + column, count,
                    combined(left - codes.x, right - codes.y, inputs, output, scale), codes.z,
                    codes.w);
    }
}
