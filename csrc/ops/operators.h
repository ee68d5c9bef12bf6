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
    X(conv2d_float) \
    X(copy) \
    X(dequantize) \
    X(dynamic_codes) \
    X(dynamic_floats) \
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

#endif
