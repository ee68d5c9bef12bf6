#include "plan/placement.h"

#include <assert.h>

#include "plan/copy.h"

/* Whether kernels can use a host tensor where it lies. */
static bool can_borrow(const clq_plan *plan, const clq_tensor *host) {
    const clq_device *device = clq_plan_device(plan);
    if (!(device->features & CLQ_HOST_MEMORY) || host->swapped || clq_count(host) == 0) {
        return false;
    }
    uint64_t address_bits = (uintptr_t)host->host;
    for (int axis = 0; axis < host->shape.ndim; axis++)
        address_bits |= (uint64_t)host->stride[axis];
    int64_t low, high;
    clq_tensor_span(host, &low, &high);
    return address_bits % (uint64_t)clq_item_size(host) == 0 && high - low <= device->max_buffer;
}

bool clq_place_borrowed(clq_plan *plan, clq_tensor *tensor, bool writable) {
    assert(tensor->host);
    int64_t low, high;
    clq_tensor_span(tensor, &low, &high);
    tensor->buffer =
        clq_buffer_borrow(plan->context, tensor->host + low, high - low, writable, plan->status);
    tensor->offset = -low;
    tensor->host = NULL;
    return clq_plan_hold(plan, tensor->buffer, writable);
}

/* The device reorders far faster than the host. */
bool clq_place_sent(clq_plan *plan, clq_tensor *tensor) {
    const int ndim = tensor->shape.ndim;
    int order[CLQ_MAX_DIMS];
    clq_memory_order(tensor, order);
    clq_tensor walk = *tensor;
    for (int i = 0; i < ndim; i++) {
        const int64_t size = tensor->shape.size[order[i]];
        walk.stride[i] = tensor->stride[order[i]];
        walk.shape.size[i] = walk.stride[i] == 0 ? clq_min(size, 1) : size;
    }
    clq_tensor sent;
    if (!clq_plan_snapshot(plan, &walk, &sent)) return false;
    for (int i = 0; i < ndim; i++) tensor->stride[order[i]] = walk.stride[i] ? sent.stride[i] : 0;
    tensor->buffer = sent.buffer;
    tensor->host = NULL;
    tensor->swapped = false;
    return true;
}

static bool bring_to_device(clq_plan *plan, clq_tensor *tensor, bool waits) {
    if (tensor->buffer) return clq_plan_hold(plan, clq_buffer_retain(tensor->buffer), false);
    if (waits && can_borrow(plan, tensor)) return clq_place_borrowed(plan, tensor, false);
    return clq_place_sent(plan, tensor);
}

bool clq_place_arrival(clq_plan *plan, clq_tensor *operand, clq_operand_form form, bool waits) {
    if (!clq_is_given(operand) || form == CLQ_INITIAL) return true;
    if (form == CLQ_PARAMETER && operand->host && clq_count(operand) == 1) return true;
    return bring_to_device(plan, operand, waits);
}

bool clq_place_form(clq_plan *plan, clq_tensor *operand, clq_operand_form form) {
    if (!clq_is_given(operand) || form == CLQ_INITIAL) return true;
    if (form == CLQ_PARAMETER || form == CLQ_STRIDED || operand->packing) return true;
    if (form == CLQ_DENSE || operand->dtype == CLQ_FLOAT64)
        return clq_plan_dense(plan, operand, clq_computed_type(operand->dtype));
    return clq_plan_matrices(plan, operand);
}

static bool overlaps_an_operand(const clq_operator *op, const clq_arguments *arguments,
                                const clq_tensor *destination) {
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        const clq_tensor *operand = &arguments->operands[i];
        if (op->operands[i].form == CLQ_INITIAL && clq_is_same_view(operand, destination)) continue;
        if (!operand->packing && clq_may_overlap(operand, destination)) return true;
    }
    return false;
}

static bool fill(clq_plan *plan, const clq_tensor *initial, const clq_tensor *result, bool waits) {
    if (initial->host && clq_is_dense(initial) && clq_is_dense(result))
        return clq_upload(initial, result, plan->status);
    clq_tensor source = *initial;
    return bring_to_device(plan, &source, waits) && clq_plan_copy(plan, &source, result);
}

static bool can_write(const clq_plan *plan, const clq_operator *op, const clq_arguments *arguments,
                      const clq_tensor *destination) {
    if (destination->host) return clq_is_dense(destination) && can_borrow(plan, destination);
    return clq_is_dense(destination) ||
           (op->writes_strided && op->writes_strided(arguments, destination));
}

bool clq_place_result(clq_plan *plan, const clq_operator *op, const clq_arguments *arguments,
                      const clq_tensor *destination, bool is_first, const clq_window *part,
                      clq_placed_result *result) {
    const clq_tensor *initial = &arguments->operands[0];
    const bool has_initial = is_first && op->operands[0].form == CLQ_INITIAL;
    const clq_dtype dtype =
        has_initial ? destination->dtype : clq_computed_type(destination->dtype);
    const bool on_host = destination->host != NULL;
    result->destination = *destination;
    result->part.whole.ndim = 0;
    if (part) result->part = *part;
    if (destination->buffer && !clq_plan_hold(plan, clq_buffer_retain(destination->buffer), true))
        return false;
    if (!destination->buffer && !on_host && !clq_plan_allocate(plan, &result->destination)) {
        return false;
    }

    const bool direct = !part && dtype == destination->dtype &&
                        can_write(plan, op, arguments, &result->destination) &&
                        !overlaps_an_operand(op, arguments, &result->destination);
    if (direct) {
        result->computed = result->destination;
        if (on_host && !clq_place_borrowed(plan, &result->computed, true)) return false;
    } else {
        result->computed = clq_tensor_of(dtype, part ? &part->whole : &destination->shape);
        if (!clq_plan_allocate(plan, &result->computed)) return false;
    }
    if (!has_initial || (direct && clq_is_same_view(initial, destination))) return true;
    return fill(plan, initial, &result->computed, on_host);
}

bool clq_place_finish(clq_plan *plan, clq_placed_result *result) {
    if (result->destination.host) {
        result->finished = result->computed;
        return clq_plan_dense(plan, &result->finished, result->destination.dtype);
    }
    result->finished = result->destination;
    if (result->computed.buffer == result->finished.buffer) return true;
    clq_tensor wanted = result->computed;
    clq_narrow(&wanted, 0, &result->part, 0);
    return clq_plan_copy(plan, &wanted, &result->finished);
}

bool clq_deliver_result(const clq_placed_result *result, clq_status *status) {
    if (!result->destination.host) return true;
    if (result->finished.buffer->borrowed)
        return clq_return_borrowed(result->finished.buffer, status);
    return clq_download(&result->finished, &result->destination, status);
}
