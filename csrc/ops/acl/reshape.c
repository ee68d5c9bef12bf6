/* reshape_lhs and reshape_rhs. The legacy layouts are two of their settings. */
#include "ops/acl/layouts.h"
#include "ops/common/checks.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { PLANES = CLQ_BLOCK_OPTION_COUNT };
#define TYPES (CLQ_CODES | CLQ_FLOATS | CLQ_ONLY(CLQ_INT32) | CLQ_ONLY(CLQ_UINT32))

static int matrix_axes(const clq_arguments *arguments) {
    return arguments->options[PLANES].integer ? 3 : 2;
}

/* The operand's shape as [..., lines, K]. */
static clq_shape lines_of(clq_side side, const clq_arguments *arguments) {
    const clq_tensor *operand = &arguments->operands[0];
    if (side == CLQ_RHS) return clq_transposed(operand).shape;
    const int last = operand->shape.ndim - 1;
    clq_shape shape = clq_shape_without_last(&operand->shape, matrix_axes(arguments));
    shape = clq_shape_with(&shape, clq_shape_product(&operand->shape, shape.ndim, last));
    return clq_shape_with(&shape, operand->shape.size[last]);
}

static bool check(clq_side side, const clq_arguments *arguments, clq_tensor *results,
                  clq_status *status) {
    const char *expected = side == CLQ_RHS               ? "[..., K, N]"
                           : matrix_axes(arguments) == 3 ? "[..., D, H, K]"
                                                         : "[..., M, K]";
    if (!clq_check_axes(side == CLQ_LHS ? "a" : "b", &arguments->operands[0],
                        matrix_axes(arguments), expected, status) ||
        !clq_check_blocks(side, arguments->options, true, status)) {
        return false;
    }
    const clq_reshaping layout = clq_reshaping_of(side, arguments->options);
    clq_shape shape = lines_of(side, arguments);
    const clq_shape matrix =
        clq_reshaped_shape(&layout, clq_shape_size(&shape, -2), clq_shape_size(&shape, -1));
    shape.size[shape.ndim - 2] = matrix.size[0];
    shape.size[shape.ndim - 1] = matrix.size[1];
    results[0] = clq_tensor_of(arguments->operands[0].dtype, &shape);
    return true;
}

static bool plan_call(clq_side side, clq_plan *plan, clq_arguments *arguments,
                      const clq_tensor *reshaped) {
    const clq_reshaping layout = clq_reshaping_of(side, arguments->options);
    const clq_shape shape = lines_of(side, arguments);
    const clq_tensor *operand = &arguments->operands[0];
    const clq_tensor plain =
        side == CLQ_RHS ? clq_transposed(operand) : clq_reshaped(operand, &shape);
    const clq_block_operand from = clq_plain_operand(&plain, false, 1, 1);
    const clq_block_operand to = clq_reshaped_operand(reshaped, &layout);
    const int32_t block[2] = {(int32_t)layout.lines, (int32_t)layout.run};
    const int64_t width = clq_shape_size(&reshaped->shape, -1);

    clq_launch launch = {.path = "acl/reshape.cl"};
    clq_define_type(&launch, "BITS", clq_bits_of(plain.dtype));
    clq_pass_tensor(&launch, &plain);
    clq_pass_tensor(&launch, reshaped);
    clq_pass_layout(&launch, &from);
    clq_pass_layout(&launch, &to);
    clq_pass(&launch, block, sizeof block);
    clq_pass(&launch, &shape.size[shape.ndim - 2], 2 * sizeof(int64_t));
    clq_pass_long(&launch, clq_shape_size(&reshaped->shape, -2));
    return clq_plan_items(plan, &launch, clq_count(reshaped) / width, width);
}

/* A row of the result is a panel of lines. */
static void narrow(clq_side side, clq_arguments *arguments, clq_window *window) {
    const clq_reshaping layout = clq_reshaping_of(side, arguments->options);
    const int64_t panel = layout.lines * layout.group;
    clq_tensor *operand = &arguments->operands[0];
    clq_window_widen(window, -1);
    clq_narrow(operand, matrix_axes(arguments), window, 2);
    if (matrix_axes(arguments) == 3) {
        clq_window_widen(window, -2);
        return;
    }
    clq_cut(operand, side == CLQ_LHS ? -2 : -1, panel * clq_window_start(window, -2),
            panel * clq_window_stop(window, -2));
}

#define DEFINE_FUNCTIONS(op, side) \
    static bool check_##op(const clq_arguments *arguments, clq_tensor *results, \
                           clq_status *status) { \
        return check(side, arguments, results, status); \
    } \
    static bool plan_##op(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) { \
        return plan_call(side, plan, arguments, &results[0]); \
    } \
    static void narrow_##op(clq_arguments *arguments, clq_window *window) { \
        narrow(side, arguments, window); \
    }

DEFINE_FUNCTIONS(reshape_lhs, CLQ_LHS)
DEFINE_FUNCTIONS(reshape_rhs, CLQ_RHS)

const clq_operator clq_op_reshape_lhs = {
    .name = "reshape_lhs",
    .operands = {{"a", TYPES, CLQ_DENSE}},
    .options = {CLQ_LHS_OPTIONS, CLQ_INTEGER_OPTION("reinterpret_input_as_3d")},
    .variants = &clq_only_portable,
    .check = check_reshape_lhs,
    .plan = plan_reshape_lhs,
    .narrow = narrow_reshape_lhs,
};

const clq_operator clq_op_reshape_rhs = {
    .name = "reshape_rhs",
    .operands = {{"b", TYPES, CLQ_MATRICES}},
    .options = {CLQ_RHS_OPTIONS},
    .variants = &clq_only_portable,
    .check = check_reshape_rhs,
    .plan = plan_reshape_rhs,
    .narrow = narrow_reshape_rhs,
};
