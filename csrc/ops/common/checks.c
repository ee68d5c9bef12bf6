#include "ops/common/checks.h"

bool clq_check_axes(const char *name, const clq_tensor *operand, int axes, const char *expected,
                    clq_status *status) {
    return operand->shape.ndim >= axes ||
           clq_fail(status, CLQ_VALUE_ERROR, "%s must have shape %s, not %s", name, expected,
                    clq_shape_text(&operand->shape).text);
}

bool clq_check_parameter(const char *name, const clq_tensor *parameter, const clq_shape *shape,
                         const char *per, clq_status *status) {
    if (!clq_is_given(parameter) || clq_shape_broadcasts_to(&parameter->shape, shape)) return true;
    return clq_fail(status, CLQ_VALUE_ERROR,
                    "%s must be a scalar or one per %s, with shape %s, but has shape %s", name, per,
                    clq_shape_text(shape).text, clq_shape_text(&parameter->shape).text);
}

bool clq_check_per_column(const char *name, const clq_tensor *vector, int64_t columns,
                          clq_status *status) {
    const clq_shape expected = {1, {columns}};
    return !clq_is_given(vector) || clq_shape_equal(&vector->shape, &expected) ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "%s must be one per column, with shape %s, but has shape %s", name,
                    clq_shape_text(&expected).text, clq_shape_text(&vector->shape).text);
}

void clq_narrow_elementwise(clq_arguments *arguments, clq_window *window) {
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) clq_narrow(&arguments->operands[i], 0, window, 0);
}

bool clq_check_zero_point(const char *name, const clq_tensor *zero_point, clq_dtype dtype,
                          clq_status *status) {
    return !clq_is_given(zero_point) || zero_point->dtype == dtype ||
           clq_fail(status, CLQ_TYPE_ERROR, "%s must be %s, like its codes, not %s", name,
                    clq_dtypes[dtype].name, clq_dtypes[zero_point->dtype].name);
}

void clq_fill_with_pattern(int8_t *bytes, int count) {
    for (int i = 0; i < count; i++) {
        bytes[i] = (int8_t)((int)(clq_hash(&i, sizeof i) >> 32 & 255) - 128);
    }
    bytes[0] = INT8_MIN;
    bytes[1] = INT8_MAX;
}
