#include "ops/common/matrices.h"

#include <inttypes.h>
#include <stdlib.h>

#include "ops/common/checks.h"

static clq_shape batches_of(const clq_tensor *matrices) {
    return clq_shape_without_last(&matrices->shape, 2);
}

static bool line_up(const clq_tensor *a, const clq_tensor *b, clq_matrices *matrices) {
    matrices->a = a->shape.ndim == 1 ? clq_with_axis(a, 0, 1, 0) : *a;
    matrices->b = b->shape.ndim == 1 ? clq_with_axis(b, 1, 1, 0) : *b;
    const clq_shape a_batches = batches_of(a);
    const clq_shape b_batches = batches_of(b);
    const bool broadcast = clq_shape_broadcast(&a_batches, &b_batches, &matrices->batches);
    matrices->rows = clq_shape_with(&matrices->batches, clq_shape_size(&matrices->a.shape, -2));
    matrices->columns = clq_shape_size(&matrices->b.shape, -1);
    return broadcast;
}

clq_matrices clq_matrices_of(const clq_tensor *a, const clq_tensor *b) {
    clq_matrices matrices;
    line_up(a, b, &matrices);
    return matrices;
}

bool clq_check_product_size(int64_t rows, int64_t columns, int64_t depth, clq_status *status) {
    const int64_t limit = INT32_MAX - 1023;
    if (rows <= limit && columns <= limit && depth <= limit) return true;
    return clq_fail(status, CLQ_VALUE_ERROR,
                    "rows, columns (each counted over all batches) and K are limited to %" PRId64
                    ", but are %" PRId64 ", %" PRId64 " and %" PRId64 ". Split the call",
                    limit, rows, columns, depth);
}

bool clq_check_matrices(const clq_tensor *a, const clq_tensor *b, clq_shape *result,
                        clq_status *status) {
    if (!clq_check_axes("a", a, 1, "[..., M, K]", status) ||
        !clq_check_axes("b", b, 1, "[..., K, N]", status)) {
        return false;
    }
    clq_matrices matrices;
    const bool broadcast = line_up(a, b, &matrices);
    const int64_t depth = clq_shape_size(&a->shape, -1);
    if (depth != clq_shape_size(&matrices.b.shape, -2)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "a has %" PRId64 " columns but b has %" PRId64 " rows. b has shape %s%s",
                        depth, clq_shape_size(&matrices.b.shape, -2),
                        clq_shape_text(&b->shape).text,
                        depth == clq_shape_size(&b->shape, -1) ? ": did you mean b.T?" : "");
    }
    if (!broadcast) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "the leading axes of a, with shape %s, and b, with shape %s, do not "
                        "broadcast",
                        clq_shape_text(&a->shape).text, clq_shape_text(&b->shape).text);
    }
    *result = a->shape.ndim == 1 ? matrices.batches : matrices.rows;
    if (b->shape.ndim > 1) *result = clq_shape_with(result, matrices.columns);
    const clq_shape b_batches = batches_of(b);
    return clq_check_product_size(clq_shape_count(&matrices.rows),
                                  clq_times(clq_shape_count(&b_batches), matrices.columns), depth,
                                  status);
}

clq_window clq_narrow_matrices(clq_tensor *a, clq_tensor *b, clq_window *window) {
    const int batch_axes = window->whole.ndim - (a->shape.ndim > 1) - (b->shape.ndim > 1);
    if (b->packing) { /* it cannot be cut */
        clq_window_widen(window, -1);
        for (int axis = 1; axis <= b->shape.ndim - 2; axis++) {
            if (clq_shape_size(&b->shape, -2 - axis) > 1)
                clq_window_widen(window, batch_axes - axis);
        }
    }
    clq_window full = *window;
    if (a->shape.ndim == 1) full = clq_window_with_axis(&full, batch_axes);
    if (b->shape.ndim == 1) full = clq_window_with_axis(&full, batch_axes + 1);
    clq_narrow(a, 1, &full, 1);
    clq_narrow(b, 2, &full, 2);
    if (b->shape.ndim > 1) clq_narrow_columns(b, &full);
    return full;
}

clq_product_size clq_product_size_of(const clq_matrices *matrices, bool stacks,
                                     const clq_tensor *result) {
    const clq_shape b_batches = batches_of(&matrices->b);
    clq_product_size size = {clq_shape_count(&matrices->batches),
                             clq_shape_size(&matrices->rows, -1),
                             matrices->columns,
                             clq_shape_size(&matrices->a.shape, -1) * clq_item_size(&matrices->a),
                             clq_item_size(result),
                             (result->offset | matrices->columns * clq_item_size(result)) % 16 != 0,
                             false,
                             false,
                             0,
                             false};
    if (stacks && clq_shape_count(&b_batches) == 1) {
        size.rows *= size.batches;
        size.batches = 1;
    }
    return size;
}

/* Which of an operand's matrices goes with one of the result's. */
static int32_t matrix_index(const clq_shape *own, const clq_shape *all, int64_t batch) {
    int64_t index = 0;
    int64_t step = 1;
    for (int axis = -1; axis >= -all->ndim; axis--) {
        index += batch % clq_shape_size(all, axis) % clq_shape_size(own, axis) * step;
        step *= clq_shape_size(own, axis);
        batch /= clq_shape_size(all, axis);
    }
    return (int32_t)index;
}

/* Pairs of matrix indices. Left absent unless an operand is broadcast. */
static bool plan_batch_table(clq_plan *plan, const clq_matrices *matrices, int64_t batches,
                             clq_tensor *table) {
    const clq_shape a = batches_of(&matrices->a);
    const clq_shape b = batches_of(&matrices->b);
    if (batches == 1 || (clq_shape_count(&a) == batches && clq_shape_count(&b) == batches)) {
        return true;
    }
    clq_tensor host = clq_vector_of(CLQ_INT32, 2 * batches);
    int32_t *pairs = calloc((size_t)batches, 2 * sizeof *pairs);
    if (!pairs) return clq_out_of_memory(plan->status);
    for (int64_t batch = 0; batch < batches; batch++) {
        pairs[2 * batch] = matrix_index(&a, &matrices->batches, batch);
        pairs[2 * batch + 1] = matrix_index(&b, &matrices->batches, batch);
    }
    host.host = (char *)pairs;
    const bool ok = clq_plan_snapshot(plan, &host, table);
    free(pairs);
    return ok;
}

bool clq_pass_product(clq_plan *plan, clq_launch *launch, const clq_matrices *matrices,
                      const clq_product_size *size, const clq_stored_matrices *stored) {
    clq_tensor batch_table = {0};
    if (!plan_batch_table(plan, matrices, size->batches, &batch_table)) return false;
    const clq_shape a_batches = batches_of(&matrices->a);
    const clq_shape b_batches = batches_of(&matrices->b);
    const int32_t sizes[4] = {(int32_t)size->batches, (int32_t)size->rows, (int32_t)size->columns,
                              (int32_t)clq_shape_size(&matrices->a.shape, -1)};
    const int32_t extents[4] = {(int32_t)stored->a_pitch, (int32_t)stored->b_pitch,
                                size->batches == 1 ? 1 : (int32_t)clq_shape_count(&a_batches),
                                (int32_t)clq_shape_count(&b_batches)};
    launch->role = CLQ_MAIN;
    clq_define_type(launch, "A", matrices->a.dtype);
    clq_define_type(launch, "B", matrices->b.dtype);
    clq_pass_bytes(launch, stored->a);
    clq_pass_bytes(launch, stored->b);
    clq_pass_tensor(launch, &batch_table);
    clq_pass(launch, sizes, sizeof sizes);
    clq_pass(launch, extents, sizeof extents);
    clq_pass_long(launch, stored->b_matrix_size);
    return true;
}
