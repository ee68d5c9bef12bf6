#include "ops/acl/product.h"
#include "ops/common/checks.h"
#include "ops/common/known_product.h"
#include "ops/epilogue/epilogue.h"
#include "ops/operators.h"

enum { A, B, BIAS, STAGE };
enum { A_OFFSET = CLQ_ACL_OPTION_COUNT, B_OFFSET, STAGE_OPTIONS };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    clq_matrices matrices;
    clq_shape shape;
    clq_dtype dtype;
    if (!clq_check_acl_product(arguments, &matrices, &shape, status) ||
        !clq_check_per_column("bias", &operands[BIAS], matrices.columns, status) ||
        !clq_check_stage(&operands[STAGE], &arguments->options[STAGE_OPTIONS], &matrices.rows,
                         matrices.columns, &dtype, status)) {
        return false;
    }
    if (arguments->options[CLQ_ACL_KERNEL].integer == CLQ_MMUL &&
        operands[A].dtype != operands[B].dtype) {
        return clq_fail(status, CLQ_TYPE_ERROR,
                        "the mmul kernel multiplies codes of one type, but a is %s and b is %s. "
                        "Use another kernel",
                        clq_dtypes[operands[A].dtype].name, clq_dtypes[operands[B].dtype].name);
    }
    results[0] = clq_tensor_of(dtype, &shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    clq_launch launch;
    clq_block_product product;
    if (!clq_begin_acl_product(plan, arguments, &results[0], &launch, &product)) return false;
    product.offsets[0] = (int32_t)options[A_OFFSET].integer;
    product.offsets[1] = (int32_t)options[B_OFFSET].integer;
    const clq_output output = {
        .stage = {&arguments->operands[STAGE], &options[STAGE_OPTIONS]},
        .bias = arguments->operands[BIAS],
        .result = results[0],
        .rows = product.matrices.rows,
        .columns = product.matrices.columns,
    };
    return clq_plan_epilogue(plan, &launch, &output, NULL) &&
           clq_plan_blocks(plan, &launch, &product);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_narrow_acl_product(arguments, window);
    clq_narrow_columns(&arguments->operands[BIAS], window);
    clq_narrow_stage(&arguments->operands[STAGE], window);
}

static bool known_answer(clq_context *context, const clq_variant *variant, clq_status *status) {
    clq_call call = {.op = clq_operator_named("acl_gemmlowp"), .unchecked_variant = variant};
    clq_known_mmul_options(call.arguments.options, 4, 1);
    return clq_check_known_product(&call, context, CLQ_INT8, 1, CLQ_KNOWN_COLUMNS, status);
}

static const clq_variant VARIANTS[] = {CLQ_ACL_VARIANTS};

const clq_operator clq_op_acl_gemmlowp = {
    .name = "acl_gemmlowp",
    .operands =
        {
            {"a", CLQ_BYTES, CLQ_STRIDED},
            {"b", CLQ_BYTES, CLQ_STRIDED},
            {"bias", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_PARAMETER},
            CLQ_STAGE_OPERANDS,
        },
    .options = {CLQ_ACL_OPTIONS, CLQ_INTEGER_OPTION("a_offset"), CLQ_INTEGER_OPTION("b_offset"),
                CLQ_STAGE_OPTIONS},
    .variants = &(const clq_variant_table){VARIANTS, CLQ_COUNT(VARIANTS), known_answer},
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .writes_strided = clq_acl_writes_strided,
};
