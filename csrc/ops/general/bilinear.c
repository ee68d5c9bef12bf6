/* Resizes images. The caller's tables say where each row and column of the result is sampled. */
#include "ops/general/general.h"

enum { X, ROWS, COLUMNS };

static const char *const METHODS[] = {CLQ_INTERPOLATIONS(CLQ_WORD_OF) NULL};

static bool is_table(const clq_shape *shape) { return shape->ndim == 2 && shape->size[1] == 3; }

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    clq_shape shape = operands[X].shape;
    if (shape.ndim != 4 || !shape.size[1] || !shape.size[2] || !is_table(&operands[ROWS].shape) ||
        !is_table(&operands[COLUMNS].shape)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "x must be [N, H, W, C] with some pixels, and each table [size, 3]");
    }
    shape.size[1] = operands[ROWS].shape.size[0];
    shape.size[2] = operands[COLUMNS].shape.size[0];
    results[0] = clq_tensor_of(operands[X].dtype, &shape);
    return !clq_holds_floats(results) || arguments->options[0].integer < clq_general_ties_away ||
           clq_fail(status, CLQ_TYPE_ERROR, "that method takes integers");
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *shape = &results[0].shape;
    clq_launch launch = {.path = "general/bilinear.cl"};
    clq_pass_typed(&launch, &operands[X]);
    clq_pass_tensor(&launch, &operands[ROWS]);
    clq_pass_tensor(&launch, &operands[COLUMNS]);
    clq_pass_bytes(&launch, results);
    clq_pass_long(&launch, arguments->options[0].integer);
    clq_pass(&launch, &operands[X].shape.size[1], 2 * sizeof(int64_t));
    clq_pass(&launch, &shape->size[1], 2 * sizeof(int64_t));
    clq_pass_long(&launch, clq_count(&operands[X]));
    return clq_plan_rows(plan, &launch, clq_shape_product(shape, 0, 3), shape->size[3]);
}

const clq_operator clq_op_bilinear = {
    .name = "bilinear",
    .operands =
        {
            {"x", CLQ_CODES | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"rows", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"columns", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
        },
    .options = {{.name = "method", .kind = CLQ_WORD, .words = METHODS}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
