#include "ops/quantize/hadamard.h"

#include <inttypes.h>

#include "ops/common/checks.h"
#include "plan/segments.h"

enum { BLOCK_SIZE, INVERSE };
enum { UNIT = 16, TILE_UNITS = 256, LARGEST_BLOCK = UNIT * TILE_UNITS, CPU_RUN = 16384 };

bool clq_check_rotation(const clq_option *block_size, clq_status *status) {
    const int64_t size = block_size->integer;
    return !block_size->given || (size >= 2 && size <= LARGEST_BLOCK && !(size & (size - 1))) ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "block_size must be a power of two from 2 to %d, not %" PRId64, LARGEST_BLOCK,
                    size);
}

static bool plan_hadamard(clq_plan *plan, const clq_tensor *x, const clq_tensor *divisors,
                          int64_t block_size, int32_t inverse, const clq_tensor *result) {
    if (clq_count(x) == 0) return true;
    const int64_t width = clq_shape_size(&x->shape, -1);
    const int32_t size_log2 = 63 - __builtin_clzll((uint64_t)clq_min(width, block_size));
    const int64_t size = INT64_C(1) << size_log2, blocks = clq_count(x) / width * (width / size);
    const float factor = (size_log2 % 2 ? 0.70710678F : 1.0F) / (float)(1 << size_log2 / 2);
    const bool on_cpu = clq_plans_for_cpu(plan);
    clq_launch launch = {.path = on_cpu ? "quantize/hadamard_cpu.cl" : "quantize/hadamard_gpu.cl"};
    clq_define_type(&launch, "FLOAT", x->dtype);
    clq_define_lanes(plan, &launch, clq_natural_lanes(plan));
    clq_pass_tensor(&launch, x);
    clq_pass_tensor(&launch, result);
    clq_pass_tensor(&launch, divisors);
    clq_pass_long(&launch, blocks);
    clq_pass_long(&launch, width);
    clq_pass(&launch, &size_log2, sizeof size_log2);
    clq_pass(&launch, &inverse, sizeof inverse);
    clq_pass(&launch, &factor, sizeof factor);
    if (on_cpu) {
        clq_pass_long(&launch, CPU_RUN / size);
        return clq_plan_launch(plan, &launch, clq_divide_up(blocks, CPU_RUN / size), 1);
    }
    launch.any_group = true;
    const int64_t tiles = clq_divide_up(blocks, LARGEST_BLOCK / clq_max(size, UNIT));
    return clq_plan_launch(plan, &launch, tiles, clq_natural_group(plan));
}

bool clq_plan_rotated(clq_plan *plan, const clq_option *block_size, clq_tensor *x,
                      clq_tensor *smoothing) {
    if (!block_size->given) return true;
    const clq_tensor given = *x, divisors = *smoothing;
    *x = clq_tensor_of(CLQ_FLOAT32, &given.shape);
    *smoothing = (clq_tensor){0};
    return clq_plan_allocate(plan, x) &&
           plan_hadamard(plan, &given, &divisors, block_size->integer, false, x);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[0];
    const clq_option *block_size = &arguments->options[BLOCK_SIZE];
    results[0] = clq_tensor_of(CLQ_FLOAT32, &x->shape);
    return clq_check_axes("x", x, 1, "[..., K]", status) &&
           (block_size->given || clq_fail(status, CLQ_TYPE_ERROR, "block_size is missing")) &&
           clq_check_rotation(block_size, status);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    return plan_hadamard(plan, &arguments->operands[0], &(clq_tensor){0},
                         options[BLOCK_SIZE].integer, options[INVERSE].integer != 0, &results[0]);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_window_widen(window, -1);
    clq_narrow(&arguments->operands[0], 1, window, 1);
}

const clq_operator clq_op_hadamard = {
    .name = "hadamard",
    .operands = {{"x", CLQ_ANY_FLOAT, CLQ_DENSE}},
    .options = {CLQ_INTEGER_OPTION("block_size"), CLQ_INTEGER_OPTION("inverse")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
