/* Compute Library's offset terms and output stages on int32 sums. With no offsets, a stage alone.
 */
#include <inttypes.h>

#include "ops/common/checks.h"
#include "ops/epilogue/epilogue.h"
#include "ops/epilogue/requantize.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { SUMS, COLUMN_SUMS, ROW_SUMS, BIAS, STAGE };
enum { K, A_OFFSET, B_OFFSET, STAGE_OPTIONS };

/* Gives both vectors the axes of the sums. Row sums may have the rows of all planes along one axis,
 * and column sums line up with the batches from the left. */
static void line_up(clq_tensor *operands) {
    const clq_shape *shape = &operands[SUMS].shape;
    clq_tensor *rows = &operands[ROW_SUMS], *columns = &operands[COLUMN_SUMS];
    const int64_t height = clq_shape_size(shape, -2);
    const int last = rows->shape.ndim - 1;
    if (last >= 0 && last == shape->ndim - 3 &&
        rows->shape.size[last] == clq_shape_size(shape, -3) * height) {
        *rows = clq_with_axis(rows, last, clq_shape_size(shape, -3), height * rows->stride[last]);
        rows->shape.size[last + 1] = height;
    }
    while (columns->shape.ndim > 1 && columns->shape.ndim < shape->ndim) {
        *columns = clq_with_axis(columns, columns->shape.ndim - 1, 1, 0);
    }
}

static bool check_vector(const char *name, const clq_tensor *vector, bool fits, const char *per,
                         const char *offset_name, const clq_arguments *arguments, int offset,
                         clq_status *status) {
    if (!clq_is_given(vector)) {
        return arguments->options[offset].integer == 0 ||
               clq_fail(status, CLQ_VALUE_ERROR, "%s is needed, since %s is not 0", name,
                        offset_name);
    }
    return fits ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "%s must have one sum per %s of mm_result, with shape %s, but has shape %s",
                    name, per, clq_shape_text(&arguments->operands[SUMS].shape).text,
                    clq_shape_text(&vector->shape).text);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *shape = &operands[SUMS].shape;
    const clq_shape rows = clq_shape_without_last(shape, 1);
    const int64_t count = clq_shape_size(shape, -1);
    clq_tensor lined_up[] = {operands[SUMS], operands[COLUMN_SUMS], operands[ROW_SUMS]};
    line_up(lined_up);
    const clq_shape *columns = &lined_up[COLUMN_SUMS].shape;
    const bool columns_fit = clq_shape_size(columns, -1) == count &&
                             clq_shape_size(columns, -2) == 1 &&
                             clq_shape_broadcasts_to(columns, shape);
    const bool rows_fit =
        clq_shape_size(&lined_up[ROW_SUMS].shape, -1) == clq_shape_size(&rows, -1) &&
        clq_shape_broadcasts_to(&lined_up[ROW_SUMS].shape, &rows);
    clq_dtype dtype;
    if (!check_vector("vector_sum_col", &operands[COLUMN_SUMS], columns_fit, "column", "a_offset",
                      arguments, A_OFFSET, status) ||
        !check_vector("vector_sum_row", &operands[ROW_SUMS], rows_fit, "row", "b_offset", arguments,
                      B_OFFSET, status) ||
        !clq_check_per_column("bias", &operands[BIAS], count, status) ||
        !clq_check_stage(&operands[STAGE], &arguments->options[STAGE_OPTIONS], &rows, count, &dtype,
                         status)) {
        return false;
    }
    results[0] = clq_tensor_of(dtype, shape);
    return true;
}

static clq_tensor scalar_at(uint32_t *bits) {
    clq_tensor scalar = clq_vector_of(CLQ_INT32, 1);
    scalar.host = (char *)bits;
    return scalar;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands;
    const clq_option *options = arguments->options;
    const clq_shape *shape = &operands[SUMS].shape;
    const clq_output output = {
        .stage = {&operands[STAGE], &options[STAGE_OPTIONS]},
        .bias = operands[BIAS],
        .result = results[0],
        .rows = clq_shape_without_last(shape, 1),
        .columns = clq_shape_size(shape, -1),
    };
    uint32_t zero_points[] = {0U - (uint32_t)options[A_OFFSET].integer,
                              0U - (uint32_t)options[B_OFFSET].integer};
    if (!zero_points[0] && !zero_points[1])
        return clq_plan_requantize(plan, &operands[SUMS], &output);

    line_up(operands);
    clq_offsets offsets = {scalar_at(&zero_points[0]), scalar_at(&zero_points[1]),
                           operands[ROW_SUMS], operands[COLUMN_SUMS], .depth = options[K].integer};
    const bool per_matrix = clq_count(&offsets.column_sums) > output.columns;
    clq_shape columns = per_matrix ? *shape : offsets.column_sums.shape;
    if (per_matrix) columns.size[columns.ndim - 2] = 1;
    clq_launch launch = {.path = "acl/offset_contribution.cl"};
    clq_define_type(&launch, "A", CLQ_INT32);
    clq_define_type(&launch, "B", CLQ_INT32);
    clq_pass_tensor(&launch, &operands[SUMS]);
    if (!clq_plan_parameter(plan, &offsets.row_sums, &output.rows) ||
        !clq_plan_parameter(plan, &offsets.column_sums, &columns) ||
        !clq_plan_epilogue(plan, &launch, &output, &offsets)) {
        return false;
    }
    clq_pass_long(&launch, per_matrix ? clq_shape_size(shape, -2) : 0);
    return clq_plan_vectors(plan, &launch, clq_shape_count(&output.rows), output.columns);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_tensor *operands = arguments->operands;
    line_up(operands);
    clq_narrow(&operands[SUMS], 0, window, 0);
    clq_narrow(&operands[COLUMN_SUMS], 0, window, 0);
    clq_narrow(&operands[ROW_SUMS], 0, window, 1);
    clq_narrow_columns(&operands[BIAS], window);
    clq_narrow_stage(&operands[STAGE], window);
}

#define VECTOR(name) {name, CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_PARAMETER}

const clq_operator clq_op_offset_contribution = {
    .name = "offset_contribution",
    .operands = {{"mm_result", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
                 VECTOR("vector_sum_col"),
                 VECTOR("vector_sum_row"),
                 VECTOR("bias"),
                 CLQ_STAGE_OPERANDS},
    .options = {CLQ_INTEGER_OPTION("k"), CLQ_INTEGER_OPTION("a_offset"),
                CLQ_INTEGER_OPTION("b_offset"), CLQ_STAGE_OPTIONS},
    .variants = &clq_only_portable,
    .elementwise = 1U << SUMS,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
