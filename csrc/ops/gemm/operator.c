/* gemm as an operator. Each side's scales and shifts are [..., groups of lines, groups of K]. */
#include "ops/gemm/scaled.h"

enum { A, B, C, INITIAL, PARTS };
enum { SCALES, SHIFTS, GLOBAL_SCALE, TABLE, PERMUTATION, PART_COUNT };
enum { DTYPE = CLQ_FLOAT_OUTPUT_OPTION_COUNT, RULE, FORMS = RULE + CLQ_RULE_OPTION_COUNT };
enum { ELEMENT, SCALE_ELEMENT, GROUP_LINES, GROUP_SIZE, DIVIDES, FORM_COUNT };

static clq_tensor as_matrices(const clq_tensor *tensor) {
    return tensor->shape.ndim == 1 ? clq_with_axis(tensor, 0, 1, 0) : *tensor;
}

static clq_factor factor_of(const clq_arguments *arguments, int side) {
    const clq_tensor *codes = &arguments->operands[side];
    const clq_tensor *parts = &arguments->operands[PARTS + side * PART_COUNT];
    const clq_option *form = &arguments->options[FORMS + side * FORM_COUNT];
    clq_factor factor = {
        .codes = side == B && codes->shape.ndim > 1 ? clq_transposed(codes) : as_matrices(codes),
        .element = form[ELEMENT].given ? &clq_elements[form[ELEMENT].integer]
                                       : clq_element_of(codes->dtype),
        .group_lines = form[GROUP_LINES].integer,
        .group_size = form[GROUP_SIZE].integer,
        .scales = as_matrices(&parts[SCALES]),
        .shifts = as_matrices(&parts[SHIFTS]),
        .global_scale = parts[GLOBAL_SCALE],
        .divides = form[DIVIDES].integer,
        .table = parts[TABLE],
        .permutation = parts[PERMUTATION],
    };
    if (factor.scales.dtype == CLQ_UINT8 && form[SCALE_ELEMENT].given)
        factor.scales.dtype = (clq_dtype)form[SCALE_ELEMENT].integer;
    return factor;
}

static int64_t groups_in(int64_t length, int64_t size) {
    return size ? clq_divide_up(length, size) : 1;
}

static bool covers(const clq_tensor *blocks, const clq_factor *factor) {
    if (!clq_is_given(blocks) || (clq_count(blocks) == 1 && blocks->shape.ndim >= 2)) return true;
    clq_shape shape = factor->codes.shape;
    if (shape.ndim < 2) return false;
    int64_t *last = &shape.size[shape.ndim - 2];
    last[0] = groups_in(last[0], factor->group_lines);
    last[1] = groups_in(last[1], factor->group_size);
    return clq_shape_equal(&blocks->shape, &shape);
}

static bool has_count(const clq_tensor *part, int64_t count) {
    return !clq_is_given(part) || clq_count(part) == count;
}

/* An Encoded has checked its parts. This keeps the kernels within them whatever the caller. */
static bool check_parts(const clq_factor *factor, const char *name, clq_status *status) {
    const clq_element *element = factor->element;
    const bool has_table = element && element->kind == CLQ_TABLE_ELEMENT;
    const bool fits = (clq_item_size(&factor->codes) == 1) == (element != NULL) &&
                      factor->group_lines >= 0 && factor->group_size >= 0 &&
                      covers(&factor->scales, factor) && covers(&factor->shifts, factor) &&
                      has_count(&factor->global_scale, 1) &&
                      (!has_table || clq_count(&factor->table) >= 256) &&
                      has_count(&factor->permutation, clq_shape_size(&factor->codes.shape, -1));
    return fits || clq_fail(status, CLQ_VALUE_ERROR, "the parts of %s do not fit its codes", name);
}

static bool check_broadcast(const clq_tensor *operand, const char *name, const clq_shape *shape,
                            clq_status *status) {
    return clq_shape_broadcasts_to(&operand->shape, shape) ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "%s must broadcast to the result's shape, %s, but has shape %s", name,
                    clq_shape_text(shape).text, clq_shape_text(&operand->shape).text);
}

/* CLQ_ABSENT for codes. */
static clq_dtype wide_type(const clq_tensor *operand) {
    return clq_item_size(operand) > 1 ? clq_computed_type(operand->dtype) : CLQ_ABSENT;
}

static bool check_types(const clq_arguments *arguments, clq_dtype *dtype, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    for (int side = A; side <= B; side++) {
        if (CLQ_ONLY(operands[side].dtype) & CLQ_BYTES &&
            !arguments->options[FORMS + side * FORM_COUNT + ELEMENT].given) {
            return clq_fail(status, CLQ_TYPE_ERROR,
                            "%s must be floats or an Encoded, not %s. matmul multiplies integers",
                            side == A ? "a" : "b", clq_dtypes[operands[side].dtype].name);
        }
    }
    const clq_dtype a = wide_type(&operands[A]), b = wide_type(&operands[B]);
    *dtype = a ? a : b ? b : CLQ_FLOAT32;
    if (arguments->options[DTYPE].given) *dtype = (clq_dtype)arguments->options[DTYPE].integer;
    return a == b || !a || !b ||
           clq_fail(status, CLQ_TYPE_ERROR, "a is %s but b is %s. Give them one type with astype",
                    clq_dtypes[operands[A].dtype].name, clq_dtypes[operands[B].dtype].name);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    clq_dtype dtype;
    clq_shape shape;
    if (!check_types(arguments, &dtype, status) ||
        !clq_check_matrices(&operands[A], &operands[B], &shape, status)) {
        return false;
    }
    const clq_factor a = factor_of(arguments, A), b = factor_of(arguments, B);
    results[0] = clq_tensor_of(dtype, &shape);
    return check_parts(&a, "a", status) && check_parts(&b, "b", status) &&
           clq_check_sum_rule(&arguments->options[RULE], status) &&
           check_broadcast(&operands[C], "c", &shape, status) &&
           check_broadcast(&operands[INITIAL], "initial", &shape, status);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *operands = arguments->operands;
    const clq_matrices matrices = clq_matrices_of(&operands[A], &operands[B]);
    const clq_float_output output = {.options = arguments->options,
                                     .addend = operands[C],
                                     .shape = results[0].shape,
                                     .columns = matrices.columns,
                                     .result = results[0]};
    const clq_factor a = factor_of(arguments, A), b = factor_of(arguments, B);
    const clq_rule rule = clq_rule_from(&arguments->options[RULE]);
    const bool is_plain = !a.element && !b.element && rule.kind == CLQ_FASTEST_SUMS &&
                          !clq_is_given(&operands[INITIAL]);
    return is_plain ? clq_plan_gemm(plan, plan->variant, &matrices, &output)
                    : clq_plan_scaled_product(plan, plan->variant, &a, &b, &rule,
                                              &operands[INITIAL], &output);
}

static int64_t group_lines_of(const clq_arguments *arguments, int side) {
    const bool has_lines = arguments->operands[side].shape.ndim > 1;
    return has_lines ? arguments->options[FORMS + side * FORM_COUNT + GROUP_LINES].integer : 0;
}

/* `full` has both the rows' and the columns' axis. */
static void narrow_blocks(clq_tensor *blocks, int64_t group_lines, const clq_window *full,
                          int side) {
    clq_narrow(blocks, 2, full, 2);
    if (!group_lines || clq_shape_size(&blocks->shape, -2) == 1) return;
    clq_cut(blocks, -2, clq_window_start(full, side - 2) / group_lines,
            clq_divide_up(clq_window_stop(full, side - 2), group_lines));
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_tensor *operands = arguments->operands;
    const int64_t rows = group_lines_of(arguments, A), columns = group_lines_of(arguments, B);
    if (rows) clq_window_align(window, operands[B].shape.ndim > 1 ? -2 : -1, rows);
    if (columns) clq_window_align(window, -1, columns);
    const clq_window full = clq_narrow_matrices(&operands[A], &operands[B], window);
    for (int side = A; side <= B; side++) {
        clq_tensor *parts = &operands[PARTS + side * PART_COUNT];
        narrow_blocks(&parts[SCALES], side == A ? rows : columns, &full, side);
        narrow_blocks(&parts[SHIFTS], side == A ? rows : columns, &full, side);
    }
    clq_narrow(&operands[C], 0, window, 0);
    clq_narrow(&operands[INITIAL], 0, window, 0);
}

#define ELEMENTS (CLQ_ANY_FLOAT | CLQ_SMALL_FLOATS | CLQ_BYTES)
#define ONE_OR_NONE(dtype) (CLQ_OPTIONAL | CLQ_ONLY(dtype))
#define PARTS_OF(side) \
    {side "_scales", CLQ_FLOATS | ONE_OR_NONE(CLQ_UINT8), CLQ_STRIDED}, \
        {side "_shifts", CLQ_BYTES | ONE_OR_NONE(CLQ_FLOAT32), CLQ_STRIDED}, \
        {side "_global_scale", ONE_OR_NONE(CLQ_FLOAT32), CLQ_DENSE}, \
        {side "_table", ONE_OR_NONE(CLQ_FLOAT32), CLQ_DENSE}, { \
        side "_permutation", ONE_OR_NONE(CLQ_INT32), CLQ_DENSE \
    }
#define FORM_OF(side) \
    {.name = side "_element", .kind = CLQ_WORD, .words = clq_element_names}, \
        {.name = side "_scale_dtype", .kind = CLQ_DTYPE, .types = CLQ_BYTE_FLOATS}, \
        CLQ_INTEGER_OPTION(side "_group_lines"), CLQ_INTEGER_OPTION(side "_group_size"), \
        CLQ_INTEGER_OPTION(side "_divides")

const clq_operator clq_op_gemm = {
    .name = "gemm",
    .operands =
        {
            {"a", ELEMENTS, CLQ_DENSE},
            {"b", ELEMENTS, CLQ_MATRICES},
            {"c", CLQ_OPTIONAL | CLQ_FLOATS, CLQ_STRIDED},
            {"initial", ONE_OR_NONE(CLQ_FLOAT32), CLQ_STRIDED},
            PARTS_OF("a"),
            PARTS_OF("b"),
        },
    .options = {CLQ_FLOAT_OUTPUT_OPTIONS,
                {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_FLOATS},
                CLQ_RULE_OPTIONS,
                FORM_OF("a"),
                FORM_OF("b")},
    .variants = &clq_gemm_variants,
    .elementwise = 1U << C | 1U << INITIAL,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
