#include "ops/gemm/factor.h"

#include "plan/copy.h"
#include "plan/segments.h"

enum { SINGLE = -1, HALF = -2, BFLOAT = -3, SIGNED_BYTE = -4, UNSIGNED_BYTE = -5, INDEX = -6 };

static int64_t depth_of(const clq_factor *factor) {
    return clq_shape_size(&factor->codes.shape, -1);
}

bool clq_has_block_scales(const clq_factor *factor) {
    return clq_is_given(&factor->scales) &&
           (factor->group_size || factor->shifts.dtype == CLQ_FLOAT32);
}

int64_t clq_line_count(const clq_factor *factor) {
    return clq_shape_product(&factor->codes.shape, 0, factor->codes.shape.ndim - 1);
}

static bool plan_stack(clq_plan *plan, clq_tensor *stack) {
    return stack->shape.ndim <= 3 || clq_plan_matrices(plan, stack);
}

bool clq_plan_factor(clq_plan *plan, clq_factor *factor) {
    factor->padded &= factor->codes.shape.ndim == 2;
    return plan_stack(plan, &factor->codes) && plan_stack(plan, &factor->scales) &&
           plan_stack(plan, &factor->shifts);
}

static int64_t step_along(const clq_tensor *tensor, int axis) {
    return clq_shape_size(&tensor->shape, axis) > 1 ? tensor->stride[tensor->shape.ndim + axis] : 0;
}

int64_t clq_matrix_step(const clq_tensor *stack) {
    for (int axis = -3; axis >= -stack->shape.ndim; axis--) {
        if (clq_shape_size(&stack->shape, axis) > 1) return step_along(stack, axis);
    }
    return 0;
}

static int kind_of(clq_dtype dtype, const clq_element *element) {
    if (!element) element = clq_element_of(dtype);
    if (element && element->kind == CLQ_TABLE_ELEMENT) return INDEX;
    if (element && element->kind == CLQ_FLOAT_ELEMENT) return clq_element_traits(element);
    switch (element ? element->dtype : dtype) {
    case CLQ_FLOAT16: return HALF;
    case CLQ_BFLOAT16: return BFLOAT;
    case CLQ_INT8: return SIGNED_BYTE;
    case CLQ_UINT8: return UNSIGNED_BYTE;
    default: return SINGLE;
    }
}

static void pass_numbers(clq_launch *launch, const clq_tensor *stack, const clq_element *element) {
    const int64_t steps[2] = {clq_matrix_step(stack), step_along(stack, -2)};
    const int64_t form[2] = {step_along(stack, -1), kind_of(stack->dtype, element)};
    clq_pass_bytes(launch, stack);
    clq_pass(launch, steps, sizeof steps);
    clq_pass(launch, form, sizeof form);
}

static int32_t group_of(int64_t size) {
    return size ? (int32_t)clq_min(size, INT32_MAX) : INT32_MAX;
}

void clq_pass_factor(clq_launch *launch, const clq_factor *factor) {
    const clq_element *element = factor->element;
    const int32_t sizes[4] = {(int32_t)clq_shape_size(&factor->codes.shape, -2),
                              (int32_t)depth_of(factor), group_of(factor->group_lines),
                              group_of(factor->group_size)};
    float integers[2] = {0, 1};
    if (element && element->kind == CLQ_INTEGER_ELEMENT) {
        const int middle = (element->low + element->high + 1) / 2;
        integers[0] = factor->shifts.dtype == CLQ_FLOAT32 ? 0 : (float)middle;
        integers[1] = 1 / (float)(1 << element->mantissa_bits);
    }
    pass_numbers(launch, &factor->codes, element);
    pass_numbers(launch, &factor->scales, NULL);
    pass_numbers(launch, &factor->shifts, NULL);
    clq_pass_tensor(launch, &factor->table);
    clq_pass(launch, sizes, sizeof sizes);
    clq_pass(launch, integers, sizeof integers);
}

bool clq_plan_decoded(clq_plan *plan, clq_factor *factor, clq_dtype dtype) {
    if (!factor->element && factor->codes.dtype == dtype) return true;
    const int32_t form[2] = {kind_of(dtype, NULL), clq_has_block_scales(factor)};
    clq_tensor decoded = clq_tensor_of(dtype, &factor->codes.shape);
    if (!clq_plan_allocate_derived(plan, &decoded)) return false;
    clq_launch launch = {.path = "gemm/decode.cl"};
    clq_pass_factor(&launch, factor);
    clq_pass_tensor(&launch, &factor->permutation);
    clq_pass_bytes(&launch, &decoded);
    clq_pass(&launch, form, sizeof form);
    const int64_t lines = clq_line_count(factor);
    *factor = (clq_factor){.codes = decoded};
    return clq_plan_items(plan, &launch, lines, depth_of(factor));
}

static bool plan_expanded(clq_plan *plan, const clq_factor *factor, int interval, int64_t runs,
                          clq_tensor *scales) {
    const int32_t form[2] = {factor->divides, interval};
    *scales = clq_tensor_of(CLQ_FLOAT32, &(clq_shape){2, {runs, clq_line_count(factor)}});
    if (!clq_plan_allocate_derived(plan, scales)) return false;
    clq_launch launch = {.path = "gemm/expand_scales.cl"};
    clq_pass_factor(&launch, factor);
    clq_pass_tensor(&launch, &factor->global_scale);
    clq_pass(&launch, form, sizeof form);
    clq_pass_tensor(&launch, scales);
    return clq_plan_items(plan, &launch, runs, clq_line_count(factor));
}

/* Most are float32 already, by tensor or by line, and need no launch. */
bool clq_plan_line_scales(clq_plan *plan, const clq_factor *factor, clq_tensor *scales) {
    clq_factor whole = *factor;
    if (clq_has_block_scales(factor)) whole.scales = (clq_tensor){0};
    const bool has_global = clq_is_given(&whole.global_scale);
    const bool has_own = clq_is_given(&whole.scales);
    *scales = has_global ? whole.global_scale : whole.scales;
    if (!has_global && !has_own) return true;
    const bool is_by_line = clq_count(scales) == clq_line_count(factor) && clq_is_dense(scales);
    const bool serves = scales->dtype == CLQ_FLOAT32 && (clq_count(scales) == 1 || is_by_line) &&
                        !(has_global && (has_own || whole.divides));
    return serves || plan_expanded(plan, &whole, 0, 1, scales);
}

bool clq_plan_run_scales(clq_plan *plan, const clq_factor *factor, int interval,
                         clq_run_scales *runs) {
    *runs = (clq_run_scales){.line_step = 1,
                             .run_step = clq_line_count(factor),
                             .matrix_step = clq_shape_size(&factor->codes.shape, -2),
                             .group_lines = 1};
    if (!clq_has_block_scales(factor) || !interval || !depth_of(factor)) return true;
    clq_factor blocks = *factor;
    blocks.global_scale = (clq_tensor){0};
    return plan_expanded(plan, &blocks, interval, clq_divide_up(depth_of(factor), interval),
                         &runs->scales);
}
