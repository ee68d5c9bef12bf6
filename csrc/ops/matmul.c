#include <inttypes.h>

#include "ops/operators.h"
#include "ops/product.h"

enum { A, B, A_ZERO_POINT, B_ZERO_POINT, BIAS, STAGE };
enum { WRAPS, STAGE_OPTIONS };

/* As in np.matmul, a vector is one row on the left and one column on the right. */
static clq_product matrices_of(const clq_arguments *arguments) {
    const clq_tensor *a = &arguments->operands[A];
    const clq_tensor *b = &arguments->operands[B];
    return (clq_product){
        .a = a->shape.ndim == 1 ? clq_with_axis(a, 0, 1, 0) : *a,
        .b = b->shape.ndim == 1 ? clq_with_axis(b, 1, 1, 0) : *b,
    };
}

static bool broadcast_batches(clq_product *product) {
    const clq_shape a = clq_shape_without_last(&product->a.shape, 2);
    const clq_shape b = clq_shape_without_last(&product->b.shape, 2);
    if (!clq_shape_broadcast(&a, &b, &product->batches)) return false;
    product->output.rows = clq_shape_with(&product->batches, clq_shape_size(&product->a.shape, -2));
    product->output.columns = clq_shape_size(&product->b.shape, -1);
    return true;
}

static bool check_shapes(const clq_arguments *arguments, clq_product *product, clq_status *status) {
    const clq_shape *a = &arguments->operands[A].shape;
    const clq_shape *b = &arguments->operands[B].shape;
    const int64_t depth = clq_shape_size(a, -1);
    if (depth != clq_shape_size(&product->b.shape, -2)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "a has %" PRId64 " columns but b has %" PRId64 " rows. b has shape %s%s",
                        depth, clq_shape_size(&product->b.shape, -2), clq_shape_text(b).text,
                        depth == clq_shape_size(b, -1) ? ": did you mean b.T?" : "");
    }
    if (!broadcast_batches(product)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "the leading axes of a, with shape %s, and b, with shape %s, do not "
                        "broadcast",
                        clq_shape_text(a).text, clq_shape_text(b).text);
    }
    const int64_t b_matrices = clq_shape_product(b, 0, b->ndim - 2);
    return clq_check_product_size(clq_shape_count(&product->output.rows),
                                  clq_times(b_matrices, product->output.columns), depth, status);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    if (!clq_check_axes("a", &operands[A], 1, "[..., M, K]", status) ||
        !clq_check_axes("b", &operands[B], 1, "[..., K, N]", status)) {
        return false;
    }
    clq_product product = matrices_of(arguments);
    if (!check_shapes(arguments, &product, status)) return false;

    const clq_shape *rows = &product.output.rows;
    const int64_t count = product.output.columns;
    const clq_shape columns = clq_shape_with(&product.batches, count);
    clq_dtype dtype;
    if (!clq_check_zero_point("a_zero_point", &operands[A_ZERO_POINT], product.a.dtype, status) ||
        !clq_check_zero_point("b_zero_point", &operands[B_ZERO_POINT], product.b.dtype, status) ||
        !clq_check_parameter("a_zero_point", &operands[A_ZERO_POINT], rows, "row", status) ||
        !clq_check_parameter("b_zero_point", &operands[B_ZERO_POINT], &columns, "column", status) ||
        !clq_check_parameter("bias", &operands[BIAS], &(clq_shape){1, {count}}, "column", status) ||
        !clq_check_stage(&operands[STAGE], &arguments->options[STAGE_OPTIONS], rows, count, &dtype,
                         status)) {
        return false;
    }
    clq_shape shape = operands[A].shape.ndim == 1 ? product.batches : *rows;
    if (operands[B].shape.ndim > 1) shape = clq_shape_with(&shape, count);
    results[0] = clq_tensor_of(dtype, &shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands;
    clq_product product = matrices_of(arguments);
    broadcast_batches(&product);
    product.a_zero_point = operands[A_ZERO_POINT];
    product.b_zero_point = operands[B_ZERO_POINT];
    product.wraps = arguments->options[WRAPS].integer != 0;
    product.output.stage = (clq_stage){&operands[STAGE], &arguments->options[STAGE_OPTIONS]};
    product.output.bias = operands[BIAS];
    product.output.result = results[0];
    return clq_plan_product(plan, &product);
}

const clq_operator clq_op_matmul = {
    .name = "matmul",
    .operands =
        {
            {"a", CLQ_BYTES, CLQ_DENSE},
            {"b", CLQ_BYTES, CLQ_WEIGHTS},
            {"a_zero_point", CLQ_OPTIONAL | CLQ_BYTES, CLQ_PARAMETER},
            {"b_zero_point", CLQ_OPTIONAL | CLQ_BYTES, CLQ_PARAMETER},
            {"bias", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_PARAMETER},
            CLQ_STAGE_OPERANDS,
        },
    .options = {{.name = "wraps", .kind = CLQ_INTEGER}, CLQ_STAGE_OPTIONS},
    .variants = &clq_product_variants,
    .check = check,
    .plan = plan_call,
};
