#include "plan/copy.h"

#include <assert.h>

#include "plan/segments.h"

enum { WORD = 8 }; /* bytes that move at once, if rows allow */

static void pass_strides(clq_launch *launch, const clq_tensor *from, const clq_tensor *to,
                         int axis) {
    const int64_t strides[2] = {axis < 0 ? 0 : from->stride[axis] / clq_item_size(from),
                                axis < 0 ? 0 : to->stride[axis] / clq_item_size(to)};
    clq_pass(launch, strides, sizeof strides);
}

bool clq_plan_axis_table(clq_plan *plan, const clq_tensor *from, const clq_tensor *to, int axes,
                         clq_tensor *table) {
    assert(axes <= CLQ_MAX_DIMS);
    int64_t entries[CLQ_MAX_DIMS][3];
    for (int axis = 0; axis < axes; axis++) {
        entries[axis][0] = from->shape.size[axis];
        entries[axis][1] = from->stride[axis] / clq_item_size(from);
        entries[axis][2] = to->stride[axis] / clq_item_size(to);
    }
    clq_tensor host = clq_vector_of(CLQ_INT64, 3 * (int64_t)axes);
    host.host = (char *)entries;
    *table = (clq_tensor){0};
    return axes == 0 || clq_plan_snapshot(plan, &host, table);
}

/* The last two axes go by value. The rest, which few copies have, go in a table. */
static bool plan_strided_copy(clq_plan *plan, const clq_tensor *from, const clq_tensor *to) {
    assert(from->shape.ndim > 0 && from->shape.ndim <= CLQ_MAX_DIMS);
    const int last = from->shape.ndim - 1;
    const int table_axes = last > 1 ? last - 1 : 0;
    clq_tensor table;
    if (!clq_plan_axis_table(plan, from, to, table_axes, &table)) return false;

    clq_launch launch = {.path = "common/copy.cl", .role = CLQ_PLACING};
    clq_define_type(&launch, "FROM", clq_bits_of(from->dtype));
    clq_define_type(&launch, "TO", clq_bits_of(to->dtype));
    clq_pass_tensor(&launch, from);
    clq_pass_tensor(&launch, to);
    pass_strides(&launch, from, to, last);
    pass_strides(&launch, from, to, last - 1);
    clq_pass_long(&launch, clq_shape_size(&from->shape, -2));
    clq_pass_tensor(&launch, &table);
    clq_pass_long(&launch, table_axes);
    return clq_plan_items(plan, &launch, clq_shape_product(&from->shape, 0, last),
                          from->shape.size[last]);
}

static bool is_in_words(const clq_tensor *view) {
    const int last = view->shape.ndim - 1;
    bool is = view->stride[last] == clq_item_size(view) &&
              view->shape.size[last] * clq_item_size(view) % WORD == 0 &&
              clq_is_aligned(view, WORD);
    for (int axis = 0; axis < last; axis++) is = is && view->stride[axis] % WORD == 0;
    return is;
}

static void take_as_words(clq_tensor *view) {
    const int last = view->shape.ndim - 1;
    view->shape.size[last] = view->shape.size[last] * clq_item_size(view) / WORD;
    view->dtype = CLQ_UINT64;
    view->stride[last] = WORD;
}

bool clq_plan_copy(clq_plan *plan, const clq_tensor *from, const clq_tensor *to) {
    if (clq_count(from) == 0) return true;
    if (from->dtype == to->dtype && clq_is_dense(from) && clq_is_dense(to)) {
        return clq_plan_copy_bytes(plan, from, to);
    }
    clq_tensor source = *from;
    clq_tensor target = *to;
    clq_merge_axes(&source, &target);
    if (from->dtype == to->dtype && is_in_words(&source) && is_in_words(&target)) {
        take_as_words(&source);
        take_as_words(&target);
    }
    return plan_strided_copy(plan, &source, &target);
}

bool clq_plan_dense(clq_plan *plan, clq_tensor *tensor, clq_dtype dtype) {
    if (tensor->dtype == dtype && clq_is_dense(tensor)) {
        *tensor = clq_reshaped(tensor, &tensor->shape);
        return true;
    }
    clq_tensor dense = clq_tensor_of(dtype, &tensor->shape);
    if (!clq_plan_allocate_derived(plan, &dense) || !clq_plan_copy(plan, tensor, &dense))
        return false;
    *tensor = dense;
    return true;
}

bool clq_plan_matrices(clq_plan *plan, clq_tensor *tensor) {
    if (tensor->shape.ndim >= 2 && !clq_is_dense(tensor)) {
        const clq_tensor transposed = clq_transposed(tensor);
        if (clq_is_dense(&transposed)) return true;
    }
    return clq_plan_dense(plan, tensor, tensor->dtype);
}

bool clq_plan_parameter(clq_plan *plan, clq_tensor *tensor, const clq_shape *shape) {
    if (!clq_is_given(tensor) || clq_count(tensor) == 1) return true;
    *tensor = clq_broadcast_to(tensor, shape);
    return clq_plan_dense(plan, tensor, tensor->dtype);
}
