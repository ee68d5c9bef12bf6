/* Every operator, for the binding to look up by name. */
#ifndef CLQ_OPS_OPERATORS_H
#define CLQ_OPS_OPERATORS_H

#include "plan/operator.h"

#define CLQ_OPERATORS(X) \
    X(accumulate_biases) \
    X(accumulator_bits) \
    X(acl_gemm) \
    X(acl_gemmlowp) \
    X(choose_params) \
    X(column_sums) \
    X(conv2d) \
    X(conv2d_real) \
    X(copy) \
    X(dequantize) \
    X(dynamic_codes) \
    X(dynamic_reals) \
    X(fill_border) \
    X(gemm) \
    X(grouped_linear) \
    X(grouped_pack) \
    X(grouped_unpack) \
    X(histogram) \
    X(least_error_params) \
    X(linear) \
    X(lstm) \
    X(matmul) \
    X(nn_binary) \
    X(nn_concatenate) \
    X(nn_lookup) \
    X(nn_mean) \
    X(nn_pad) \
    X(nn_pool) \
    X(nn_softmax) \
    X(offset_contribution) \
    X(pack) \
    X(percentile_range) \
    X(quantize) \
    X(quantize_bias) \
    X(quantize_by_factor) \
    X(quantize_multiplier) \
    X(quantize_rows) \
    X(requantize) \
    X(requantize_float64) \
    X(reshape_lhs) \
    X(reshape_rhs) \
    X(row_sums) \
    X(scale_columns) \
    X(scale_factor) \
    X(smoothing_factors) \
    X(unpack) \
    X(widen_range)

#define CLQ_DECLARE_OPERATOR(name) extern const clq_operator clq_op_##name;
CLQ_OPERATORS(CLQ_DECLARE_OPERATOR)

/* NULL if there is none. */
const clq_operator *clq_operator_named(const char *name);

/* A ValueError unless the operand has at least this many axes. */
bool clq_check_axes(const char *name, const clq_tensor *operand, int axes, const char *expected,
                    clq_status *status);

/* A ValueError unless the parameter, if given, broadcasts to one value `per` element of `shape`. */
bool clq_check_parameter(const char *name, const clq_tensor *parameter, const clq_shape *shape,
                         const char *per, clq_status *status);

/* A ValueError unless the vector, if given, has exactly one value per column. */
bool clq_check_per_column(const char *name, const clq_tensor *vector, int64_t columns,
                          clq_status *status);

/* For an operator whose operands all broadcast to its results. */
void clq_narrow_elementwise(clq_arguments *arguments, clq_window *window);

/* A TypeError unless the zero point, if given, has its codes' type. */
bool clq_check_zero_point(const char *name, const clq_tensor *zero_point, clq_dtype dtype,
                          clq_status *status);

/* Varied bytes for known-answer checks; the first two are the extremes. */
void clq_fill_with_pattern(int8_t *bytes, int count);

#endif
