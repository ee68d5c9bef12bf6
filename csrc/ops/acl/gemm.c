#include "ops/acl/product.h"
#include "ops/common/known_product.h"
#include "ops/epilogue/float_epilogue.h"
#include "ops/operators.h"

enum { A, B, BIAS };
enum { BROADCAST_BIAS = CLQ_ACL_OPTION_COUNT, MIXED_PRECISION, OUTPUT_OPTIONS };

static bool check_bias(const clq_arguments *arguments, const clq_matrices *matrices,
                       clq_status *status) {
    const clq_option *options = arguments->options;
    const clq_shape *bias = &arguments->operands[BIAS].shape;
    const bool broadcasts = options[BROADCAST_BIAS].integer != 0;
    if (!clq_is_given(&arguments->operands[BIAS])) return true;
    if (!broadcasts &&
        (options[CLQ_ACL_INPUT_AS_3D].integer || options[CLQ_ACL_OUTPUT_DEPTH].integer)) {
        return clq_fail(
            status, CLQ_VALUE_ERROR,
            "a bias needs broadcast_bias=True with reinterpret_input_as_3d or depth_output_gemm3d");
    }
    const clq_shape whole = clq_shape_with(&matrices->rows, matrices->columns);
    const clq_shape expected = broadcasts ? (clq_shape){1, {matrices->columns}} : whole;
    const bool rows_fit =
        broadcasts ? clq_shape_count(bias) == matrices->columns
                   : bias->ndim >= 2 && clq_shape_size(bias, -2) == clq_shape_size(&whole, -2);
    return (rows_fit && clq_shape_size(bias, -1) == matrices->columns &&
            clq_shape_broadcasts_to(bias, &whole)) ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "bias must have shape %s with broadcast_bias=%s, not %s",
                    clq_shape_text(&expected).text, broadcasts ? "True" : "False",
                    clq_shape_text(bias).text);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_option *options = arguments->options;
    clq_dtype dtype;
    clq_matrices matrices;
    clq_shape shape;
    if (!clq_check_float_types(&arguments->operands[A], &arguments->operands[B], "a", "b", &dtype,
                               status) ||
        !clq_check_acl_product(arguments, &matrices, &shape, status) ||
        !check_bias(arguments, &matrices, status)) {
        return false;
    }
    if (options[MIXED_PRECISION].integer &&
        (dtype != CLQ_FLOAT16 || options[CLQ_ACL_KERNEL].integer != CLQ_RESHAPED)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "fp_mixed_precision is only for float16 with both operands reshaped, not "
                        "%s with kernel=\"%s\"",
                        clq_dtypes[dtype].name, clq_acl_kernels[options[CLQ_ACL_KERNEL].integer]);
    }
    results[0] = clq_tensor_of(dtype, &shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    clq_launch launch;
    clq_block_product product;
    if (!clq_begin_acl_product(plan, arguments, &results[0], &launch, &product)) return false;
    const clq_float_output output = {
        .options = &options[OUTPUT_OPTIONS],
        .addend = arguments->operands[BIAS],
        .shape = clq_shape_with(&product.matrices.rows, product.matrices.columns),
        .columns = product.matrices.columns,
        .result = results[0],
        .half_steps = results[0].dtype == CLQ_FLOAT16 && !options[MIXED_PRECISION].integer,
    };
    if (output.half_steps && options[CLQ_ACL_KERNEL].integer != CLQ_MMUL)
        clq_define(&launch, "HALF_SUMS", 1);
    return clq_plan_float_epilogue(plan, &launch, &output) &&
           clq_plan_blocks(plan, &launch, &product);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_narrow_acl_product(arguments, window);
    clq_narrow(&arguments->operands[BIAS], 0, window, 0);
}

static bool known_answer(clq_context *context, const clq_variant *variant, clq_status *status) {
    clq_call call = {.op = clq_operator_named("acl_gemm"), .unchecked_variant = variant};
    clq_known_mmul_options(call.arguments.options, 1, 4);
    call.arguments.options[OUTPUT_OPTIONS].floating = 1; /* alpha */
    return clq_check_known_product(&call, context, CLQ_FLOAT32, 4, CLQ_KNOWN_COLUMNS / 4, status);
}

static const clq_variant VARIANTS[] = {CLQ_ACL_VARIANTS};

const clq_operator clq_op_acl_gemm = {
    .name = "acl_gemm",
    .operands =
        {
            {"a", CLQ_PRODUCT_FLOATS, CLQ_STRIDED},
            {"b", CLQ_PRODUCT_FLOATS, CLQ_STRIDED},
            {"bias", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_FLOAT16), CLQ_STRIDED},
        },
    .options = {CLQ_ACL_OPTIONS, CLQ_INTEGER_OPTION("broadcast_bias"),
                CLQ_INTEGER_OPTION("fp_mixed_precision"), CLQ_FLOAT_OUTPUT_OPTIONS},
    .variants = &(const clq_variant_table){VARIANTS, CLQ_COUNT(VARIANTS), known_answer},
    .elementwise = 1U << BIAS,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .writes_strided = clq_acl_writes_strided,
};
