/* row_sums and column_sums. The rows of a transposed matrix are columns, so each uses both kernels.
 */
#include "ops/reduce/sums.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ops/common/checks.h"
#include "ops/operators.h"
#include "ops/reduce/column_tiles.h"
#include "plan/call.h"
#include "plan/copy.h"
#include "plan/streams.h"

enum { K, SCALAR };

static bool solves_case(clq_context *context, const clq_variant *variant, clq_dtype dtype,
                        clq_status *status) {
    enum { ROWS = 5, LENGTH = 333 };
    int8_t a[ROWS * LENGTH];
    int32_t expected[ROWS] = {0};
    clq_fill_with_pattern(a, CLQ_COUNT(a));
    for (int i = 0; i < CLQ_COUNT(a); i++)
        expected[i / LENGTH] += dtype == CLQ_INT8 ? a[i] : (uint8_t)a[i];
    clq_call call = {.op = clq_operator_named("row_sums"), .unchecked_variant = variant};
    call.arguments.operands[0] = clq_tensor_of(dtype, &(clq_shape){2, {ROWS, LENGTH}});
    call.arguments.operands[0].host = (char *)a;
    return clq_call_expect(&call, context, expected, status);
}

static bool known_answer(clq_context *context, const clq_variant *variant, clq_status *status) {
    return solves_case(context, variant, CLQ_INT8, status) &&
           (!variant->untried || solves_case(context, variant, CLQ_UINT8, status));
}

static const clq_variant ROW_VARIANTS[] = {
    {.name = "nvidia_dp4a",
     .path = "reduce/nvidia_dp4a.cl",
     .needs = CLQ_NVIDIA_DP4A,
     .emulable = true},
    {.name = "x86_avx2", .path = "reduce/x86_avx2.cl", .needs = CLQ_X86_AVX2},
    {.name = "amd_sdot4",
     .path = "reduce/amd_sdot4.cl",
     .needs = CLQ_AMD_SDOT4,
     .emulable = true,
     .untried = true},
    {.name = "arm_dot8_acc",
     .path = "reduce/arm_dot8_acc.cl",
     .needs = CLQ_ARM_DOT8_ACC,
     .emulable = true,
     .untried = true},
    {.name = "arm_dot8",
     .path = "reduce/arm_dot8.cl",
     .needs = CLQ_ARM_DOT8,
     .emulable = true,
     .untried = true},
    {.name = "khr_dot",
     .path = "reduce/khr_dot.cl",
     .needs = CLQ_KHR_DOT,
     .emulable = true,
     .untried = true,
     .for_gpus = true,
     .opencl_c_3 = true},
    {.name = "portable", .path = "reduce/portable.cl"},
};
static const clq_variant_table VARIANTS = {ROW_VARIANTS, CLQ_COUNT(ROW_VARIANTS), known_answer};

bool clq_plan_totals(clq_plan *plan, const clq_partials *partials, int64_t scalar,
                     const char *overflow_message, const clq_tensor *sums) {
    clq_tensor overflow = {0};
    clq_tensor totals = *sums;
    if (overflow_message) {
        totals = clq_tensor_of(CLQ_INT32, &sums->shape);
        if (!clq_plan_flag(plan, &overflow) || !clq_plan_allocate(plan, &totals)) return false;
    }
    clq_launch launch = {.path = "reduce/totals.cl"};
    clq_pass_tensor(&launch, &totals);
    clq_pass_tensor(&launch, &overflow);
    clq_pass_long(&launch, scalar);
    clq_pass_tensor(&launch, &partials->values);
    clq_pass_long(&launch, partials->before > 1 ? partials->count : 1);
    const int64_t each = partials->before * partials->after;
    const clq_segments outputs = {clq_count(sums), each, clq_max(each, 1), 1, CLQ_STREAM_BATCH};
    if (!clq_plan_stream(plan, &launch, &outputs, clq_natural_group(plan), NULL)) return false;
    return !overflow_message ||
           (clq_plan_guard(plan, &overflow, CLQ_OVERFLOW_ERROR, overflow_message) &&
            clq_plan_copy_bytes(plan, &totals, sums));
}

typedef struct {
    int axis; /* that is summed: -1 or -2 */
    int64_t length, scalar;
    const char *overflow_message;
    const clq_variant *variant; /* NULL for the best */
} summing;

static bool plan_sums(clq_plan *plan, const clq_tensor *matrices, const summing *how,
                      const clq_tensor *sums) {
    if (clq_count(sums) == 0) return true;
    const int64_t lines = clq_shape_size(&matrices->shape, how->axis == -1 ? -2 : -1);
    const clq_reduction reduction = {
        .along_rows = (how->axis == -1) == clq_is_dense(matrices) || lines == 1,
        .batches = clq_count(sums) / lines,
        .lines = lines,
        .length = how->length,
        .full_length = clq_shape_size(&matrices->shape, how->axis),
        .partial_type = CLQ_INT32,
        .lanes = 16,
    };
    clq_launch launch = {.path = "reduce/column_sums.cl"};
    if (reduction.along_rows) {
        const clq_variant *variant =
            how->variant ? how->variant
                         : clq_variant_choose(plan->context, &VARIANTS, NULL, 0,
                                              plan->largest_groups.fixed, plan->status);
        launch = clq_variant_launch(plan, variant);
    }
    clq_define_type(&launch, "CODE", matrices->dtype);
    clq_pass_tensor(&launch, matrices);
    const bool plain = how->scalar == 1 && !how->overflow_message;
    clq_partials partials;
    if (!(reduction.along_rows ? clq_plan_partials : clq_plan_column_tiles)(
            plan, &launch, &reduction, plain ? sums : NULL, &partials)) {
        return false;
    }
    return partials.values.buffer == sums->buffer ||
           clq_plan_totals(plan, &partials, how->scalar, how->overflow_message, sums);
}

static summing whole(const clq_tensor *matrices, int axis) {
    return (summing){.axis = axis, .length = clq_shape_size(&matrices->shape, axis), .scalar = 1};
}

bool clq_plan_row_sums(clq_plan *plan, const clq_tensor *a, const clq_tensor *sums) {
    const summing how = whole(a, -1);
    return plan_sums(plan, a, &how, sums);
}

bool clq_plan_column_sums(clq_plan *plan, const clq_tensor *b, const clq_tensor *sums) {
    const summing how = whole(b, -2);
    return plan_sums(plan, b, &how, sums);
}

static summing summing_of(const clq_arguments *arguments, int axis) {
    const clq_option *options = arguments->options;
    summing how = whole(&arguments->operands[0], axis);
    if (options[K].given) how.length = options[K].integer;
    if (options[SCALAR].given) how.scalar = options[SCALAR].integer;
    return how;
}

static bool check(const clq_arguments *arguments, int axis, clq_tensor *results,
                  clq_status *status) {
    const clq_shape *shape = &arguments->operands[0].shape;
    const summing how = summing_of(arguments, axis);
    if (how.length < 0 || how.length > clq_shape_size(shape, axis)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "k must be from 0 to %" PRId64 " for shape %s, not %" PRId64,
                        clq_shape_size(shape, axis), clq_shape_text(shape).text, how.length);
    }
    if (how.scalar < INT32_MIN || how.scalar > INT32_MAX) {
        return clq_fail(status, CLQ_VALUE_ERROR, "scalar must fit int32, but is %" PRId64,
                        how.scalar);
    }
    clq_shape kept = clq_shape_without_last(shape, -axis);
    if (axis == -2) kept = clq_shape_with(&kept, clq_shape_size(shape, -1));
    results[0] = clq_tensor_of(CLQ_INT32, &kept);
    return true;
}

static bool plan_call(clq_plan *plan, const clq_arguments *arguments, summing how,
                      const clq_tensor *sums) {
    const clq_tensor *matrices = &arguments->operands[0];
    const int64_t largest_code = matrices->dtype == CLQ_INT8 ? 128 : 255;
    if (clq_times(how.length, largest_code * llabs(how.scalar)) > INT32_MAX) {
        how.overflow_message = "a sum does not fit int32. Sum shorter slices and add them in int64";
    }
    return plan_sums(plan, matrices, &how, sums);
}

static bool check_rows(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    return clq_check_axes("a", &arguments->operands[0], 1, "[..., M, K]", status) &&
           check(arguments, -1, results, status);
}

static bool check_columns(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    return clq_check_axes("b", &arguments->operands[0], 2, "[..., K, N]", status) &&
           check(arguments, -2, results, status);
}

static bool plan_rows(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    summing how = summing_of(arguments, -1);
    how.variant = plan->variant;
    return plan_call(plan, arguments, how, &results[0]);
}

static bool plan_columns(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    return plan_call(plan, arguments, summing_of(arguments, -2), &results[0]);
}

static void narrow_rows(clq_arguments *arguments, clq_window *window) {
    clq_narrow(&arguments->operands[0], 1, window, 0);
}

static void narrow_columns(clq_arguments *arguments, clq_window *window) {
    clq_narrow(&arguments->operands[0], 2, window, 1);
    clq_narrow_columns(&arguments->operands[0], window);
}

#define OPTIONS {CLQ_INTEGER_OPTION("k"), CLQ_INTEGER_OPTION("scalar")}

const clq_operator clq_op_row_sums = {
    .name = "row_sums",
    .operands = {{"a", CLQ_BYTES, CLQ_MATRICES}},
    .options = OPTIONS,
    .variants = &VARIANTS,
    .check = check_rows,
    .plan = plan_rows,
    .narrow = narrow_rows,
};

const clq_operator clq_op_column_sums = {
    .name = "column_sums",
    .operands = {{"b", CLQ_BYTES, CLQ_MATRICES}},
    .options = OPTIONS,
    .variants = &clq_only_portable,
    .check = check_columns,
    .plan = plan_columns,
    .narrow = narrow_columns,
};
