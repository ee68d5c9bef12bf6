#include "plan/call.h"

#include <stdlib.h>
#include <string.h>

#include "plan/duration.h"
#include "plan/parts.h"
#include "plan/workspace.h"
#include "runtime/drivers.h"
#include "runtime/waiting.h"

static bool check_operand(const clq_operand_spec *spec, const clq_tensor *operand,
                          clq_status *status) {
    if (operand->packing && spec->form != CLQ_WEIGHTS) {
        return clq_fail(status, CLQ_TYPE_ERROR,
                        "%s cannot be packed weights: only matmul's b can. Pass the plain array",
                        spec->name);
    }
    if (spec->types & CLQ_ONLY(operand->dtype)) return true;
    const bool wants_codes = (spec->types & CLQ_ONLY(CLQ_INT8)) != 0;
    const char *cure = wants_codes && clq_dtypes[operand->dtype].kind == 'f'
                           ? "Turn floats into codes with clq.quantize"
                           : "Convert it with astype, if its values fit";
    return clq_fail(status, CLQ_TYPE_ERROR, "%s must be %s, not %s. %s", spec->name,
                    clq_dtype_set_text(spec->types).text, clq_dtypes[operand->dtype].name, cure);
}

static bool check_out(const clq_tensor *out, const clq_tensor *result, clq_status *status) {
    if (out->buffer && out->buffer->read_only) {
        return clq_fail(
            status, CLQ_VALUE_ERROR,
            "out is read-only, since the library that lent it says so. Pass a copy of it");
    }
    if (out->dtype != result->dtype) {
        return clq_fail(status, CLQ_TYPE_ERROR, "out must have the result's type, %s, not %s",
                        clq_dtypes[result->dtype].name, clq_dtypes[out->dtype].name);
    }
    if (!clq_shape_equal(&out->shape, &result->shape)) {
        return clq_fail(status, CLQ_VALUE_ERROR, "out must have the result's shape, %s, not %s",
                        clq_shape_text(&result->shape).text, clq_shape_text(&out->shape).text);
    }
    for (int axis = 0; axis < out->shape.ndim && clq_count(out) > 0; axis++) {
        if (out->stride[axis] == 0 && out->shape.size[axis] > 1) {
            return clq_fail(status, CLQ_VALUE_ERROR,
                            "out repeats its elements along axis %d. Pass a copy of it", axis);
        }
    }
    return true;
}

bool clq_call_check(clq_call *call, clq_status *status) {
    const clq_operator *op = call->op;
    for (int i = 0; i < CLQ_MAX_OPERANDS && op->operands[i].name; i++) {
        if (!check_operand(&op->operands[i], &call->arguments.operands[i], status)) return false;
    }
    if (call->variant_name && !clq_variant_named(op->variants, call->variant_name, status)) {
        return false;
    }
    if (!op->check(&call->arguments, call->results, status)) return false;
    const int count = call->result_count = clq_is_given(&call->results[1]) ? 2 : 1;
    for (int i = 0; i < count && clq_is_given(&call->out[i]); i++) {
        if (!check_out(&call->out[i], &call->results[i], status)) return false;
        call->results[i] = call->out[i];
    }
    return true;
}

bool clq_call_overwrites_an_operand(const clq_call *call) {
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        const clq_tensor *operand = &call->arguments.operands[i];
        if (!operand->packing && clq_may_overlap(operand, &call->results[0])) return true;
    }
    return false;
}

/* Otherwise one window could overwrite what another has still to read. */
bool clq_call_is_parallelisable(const clq_call *call) {
    const clq_tensor *result = &call->results[0];
    for (int i = 0; (result->buffer || result->host) && i < CLQ_MAX_OPERANDS; i++) {
        const clq_tensor *operand = &call->arguments.operands[i];
        if (call->op->elementwise >> i & 1U && clq_is_same_view(operand, result)) continue;
        if (!operand->packing && clq_may_overlap(operand, result)) return false;
    }
    return call->op->narrow != NULL;
}

bool clq_call_narrow(clq_call *call, const clq_window *window, clq_status *status) {
    if (!clq_call_is_parallelisable(call)) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "this plan is not parallelisable, since %s. Run it with no window",
                        call->op->narrow ? "its result overlaps an input"
                                         : "its operator works on the whole array");
    }
    clq_window wanted = *window;
    wanted.whole = call->results[0].shape;
    const clq_shape shape = clq_window_shape(&wanted);
    if (clq_shape_count(&shape) == 0) {
        call->result_count = 0;
        return true;
    }
    const clq_window computed =
        clq_cut_part(call->op, &call->arguments, call->results, call->result_count, &wanted);
    call->part.whole = clq_window_shape(&computed);
    call->widened = !clq_shape_equal(&call->part.whole, &shape);
    for (int axis = 0; axis < shape.ndim; axis++) {
        call->part.start[axis] = wanted.start[axis] - computed.start[axis];
        call->part.stop[axis] = wanted.stop[axis] - computed.start[axis];
    }
    return true;
}

static bool is_at_home(const clq_tensor *tensor, const char *name, const clq_call *call,
                       clq_status *status) {
    const clq_context *context = call->plan.context;
    if (tensor->buffer && !tensor->buffer->memory && !call->hints.is_abstract)
        return clq_fail(status, CLQ_VALUE_ERROR, "%s is a placeholder, which holds no data", name);
    if (!tensor->buffer || tensor->buffer->context == context) return true;
    return clq_fail(status, CLQ_VALUE_ERROR,
                    "%s belongs to another context than the call's other arrays. Make them all in "
                    "one context",
                    name);
}

static bool choose_variant(clq_call *call, clq_status *status) {
    clq_context *context = call->plan.context;
    int layout = 0;
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        const clq_tensor *operand = &call->arguments.operands[i];
        if (!is_at_home(operand, call->op->operands[i].name, call, status)) return false;
        if (operand->packing) layout = operand->packing;
    }
    if (!is_at_home(&call->out[0], "out", call, status)) return false;
    call->plan.variant = call->unchecked_variant
                             ? call->unchecked_variant
                             : clq_variant_choose(context, call->op->variants, call->variant_name,
                                                  layout, call->plan.largest_groups.fixed, status);
    return call->plan.variant != NULL;
}

static bool results_are_on_host(const clq_call *call) { return call->results[0].host != NULL; }

static bool plan_operator(clq_call *call, const clq_tensor *results) {
    clq_arguments arrived = call->arguments;
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        const bool may_borrow = results_are_on_host(call) && !(call->never_borrowed >> i & 1U);
        clq_tensor *operand = &arrived.operands[i];
        if (!clq_place_arrival(&call->plan, operand, call->op->operands[i].form, may_borrow))
            return false;
        const bool travelled = call->arguments.operands[i].host && operand->buffer;
        call->arrivals[i] = travelled ? clq_plan_slot_of(&call->plan, operand->buffer) + 1 : 0;
    }
    return clq_plan_within_limit(&call->plan, call->op, &arrived, results, call->result_count);
}

static bool plan_call(clq_call *call, clq_status *status) {
    call->plan.hints = call->hints;
    if (!choose_variant(call, status)) return false;

    clq_tensor computed[CLQ_MAX_RESULTS];
    bool has_work = false;
    for (int i = 0; i < call->result_count; i++) {
        call->part.whole.ndim = call->results[i].shape.ndim;
        if (!clq_place_result(&call->plan, call->op, &call->arguments, &call->results[i], i == 0,
                              call->widened ? &call->part : NULL, &call->placed[i])) {
            return false;
        }
        computed[i] = call->placed[i].computed;
        has_work = has_work || clq_count(&computed[i]) > 0;
    }
    if (has_work && !plan_operator(call, computed)) return false;
    for (int i = 0; i < call->result_count; i++) {
        if (!clq_place_finish(&call->plan, &call->placed[i])) return false;
    }
    call->plan.duration +=
        clq_least_duration(&call->plan, call->op, &call->arguments, call->results);
    return true;
}

bool clq_call_prepare(clq_call *call, clq_context *context, clq_status *status) {
    if (!clq_drivers_usable(status)) return false;
    call->plan = clq_plan_begin(context, status);
    clq_group_limits tried = call->plan.largest_groups;
    while (!plan_call(call, status)) {
        const clq_group_limits lower = call->plan.largest_groups;
        if (lower.adaptable >= tried.adaptable && lower.fixed >= tried.fixed) return false;
        clq_status_clear(status);
        clq_plan_release(&call->plan);
        call->plan = clq_plan_begin(context, status);
        call->plan.largest_groups = tried = lower;
    }
    call->is_provisional = status->warning[0] != '\0';
    return true;
}

bool clq_call_run(clq_call *call, clq_queue *queue, clq_event *event, clq_status *status) {
    if (!clq_drivers_usable(status)) return false;
    bool ok = clq_plan_run(&call->plan, queue, event, status);
    for (int i = 0; ok && i < call->result_count; i++) {
        ok = clq_deliver_result(&call->placed[i], status);
    }
    if (!ok && results_are_on_host(call)) clq_recall_host_memory(call->plan.context, status);
    return ok;
}

void clq_call_release(clq_call *call) {
    clq_plan_release(&call->plan);
    for (int i = 0; i < CLQ_MAX_RESULTS; i++) free(call->drafts[i]);
}

bool clq_call_expect(clq_call *call, clq_context *context, const void *expected,
                     clq_status *status) {
    if (!clq_call_check(call, status)) return false;
    const size_t size = (size_t)clq_byte_count(&call->results[0]);
    char *observed = calloc(size, 1);
    if (!observed) return clq_out_of_memory(status);
    call->results[0].host = observed;
    bool ok = clq_call_prepare(call, context, status) && clq_call_run(call, NULL, NULL, status);
    if (ok && memcmp(observed, expected, size) != 0) {
        ok = clq_fail(status, CLQ_DEVICE_ERROR, "it gave a wrong answer to a known case");
    }
    clq_call_release(call);
    if (!clq_work_goes_on(status)) free(observed);
    return ok; // NOLINT(clang-analyzer-unix.Malloc)
}
