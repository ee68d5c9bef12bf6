#include "plan/run.h"

#include <string.h>

#include "runtime/transfer.h"
#include "runtime/waiting.h"

/* The modifier belongs to the kernel, which plans share. */
static bool set_batch_modifier(const clq_opencl *cl, clq_program *program, cl_int modifier,
                               clq_status *status) {
    if (program->batch_modifier == modifier) return true;
    if (!cl->SetKernelExecInfo) {
        return clq_fail(status, CLQ_DEVICE_ERROR,
                        "the OpenCL loader lacks clSetKernelExecInfo. Leave wbsm_hint at 0");
    }
    if (!CLQ_CALL(status, cl, SetKernelExecInfo, program->kernel,
                  CLQ_CL_KERNEL_EXEC_INFO_WORKGROUP_BATCH_SIZE_MODIFIER_ARM, sizeof modifier,
                  &modifier)) {
        return false;
    }
    program->batch_modifier = modifier;
    return true;
}

static int64_t shift_of(const clq_plan *plan, int64_t slot) {
    return plan->shifts ? plan->shifts[slot] : 0;
}

/* A kernel keeps its arguments, so those that it has are not set again. */
static bool set_arguments(const clq_plan *plan, const clq_queue *queue, clq_program *program,
                          const clq_kernel_arguments *arguments, clq_status *status) {
    for (int i = 0; i < arguments->count; i++) {
        int64_t identity[2] = {arguments->value[i][0], arguments->value[i][1]};
        const void *value = identity;
        if (arguments->offset_unit[i]) {
            const int64_t shift = shift_of(plan, arguments->value[i - 1][0]);
            if (shift) identity[0] += shift / arguments->offset_unit[i];
        } else if (arguments->buffers >> i & 1U) {
            const clq_buffer *buffer = plan->slots[arguments->value[i][0]].buffer;
            value = (const void *)&buffer->memory;
            identity[0] = buffer->serial;
        } else if (i + 1 == arguments->work_counter_place) {
            value = (const void *)&queue->work_counter;
            identity[0] = queue->counter_serial;
        }
        if (i < program->arguments_set &&
            memcmp(program->arguments[i], identity, sizeof identity) == 0) {
            continue;
        }
        if (!CLQ_CALL(status, queue->context->cl, SetKernelArg, program->kernel, (cl_uint)i,
                      arguments->size[i], value)) {
            program->arguments_set = 0;
            return false;
        }
        memcpy(program->arguments[i], identity, sizeof identity);
    }
    program->arguments_set = arguments->count;
    return true;
}

static cl_mem memory_of(const clq_plan *plan, int slot) { return plan->slots[slot].buffer->memory; }

static bool enqueue_launch(const clq_plan *plan, const clq_queue *queue, const clq_step *step,
                           cl_event *command, clq_status *status) {
    const clq_opencl *cl = plan->context->cl;
    clq_program *program = step->launch.program;
    return set_batch_modifier(cl, program, plan->hints.batch_modifier, status) &&
           set_arguments(plan, queue, program, &step->launch.arguments, status) &&
           CLQ_CALL(status, cl, EnqueueNDRangeKernel, queue->handle, program->kernel, 1, NULL,
                    &step->launch.global_size, &step->launch.local_size, 0, NULL, command);
}

static bool enqueue_copy(const clq_plan *plan, const clq_queue *queue, const clq_step *step,
                         cl_event *command, clq_status *status) {
    const int from = step->copy.from, to = step->copy.to;
    return CLQ_CALL(status, plan->context->cl, EnqueueCopyBuffer, queue->handle,
                    memory_of(plan, from), memory_of(plan, to),
                    (size_t)(step->copy.from_offset + shift_of(plan, from)),
                    (size_t)(step->copy.to_offset + shift_of(plan, to)), (size_t)step->copy.size, 0,
                    NULL, command);
}

static bool run_guard(const clq_plan *plan, clq_queue *queue, const clq_step *step,
                      clq_status *status) {
    bool raised = false;
    if (!clq_outwait_queue(queue, plan->duration, status) ||
        !clq_read_flag(queue, plan->slots[step->guard.flag].buffer, &raised, status)) {
        return false;
    }
    return !raised || clq_fail(status, step->guard.code, "%s", step->guard.message);
}

static bool try_step(const clq_plan *plan, clq_queue *queue, const clq_step *step,
                     cl_event *command, clq_status *status) {
    if (step->kind == CLQ_GUARD_STEP) return run_guard(plan, queue, step, status);
    return (step->kind == CLQ_LAUNCH_STEP ? enqueue_launch : enqueue_copy)(plan, queue, step,
                                                                           command, status);
}

static bool run_step(const clq_plan *plan, clq_queue *queue, const clq_step *step, clq_event *event,
                     clq_status *status) {
    cl_event command = NULL;
    cl_event *place = event ? &command : NULL;
    const bool ok =
        try_step(plan, queue, step, place, status) ||
        (clq_pool_make_room(plan->context, status) && try_step(plan, queue, step, place, status)) ||
        clq_pool_tell_sizes(plan->context, clq_plan_bytes(plan), status);
    if (event && command) clq_event_add(event, plan->context, command);
    return ok;
}

/* Steps [first, end), among which there is no guard. */
static bool enqueue_steps(const clq_plan *plan, clq_queue *queue, int first, int end,
                          clq_event *event, clq_status *status) {
    const int64_t duration = end == plan->step_count ? plan->duration : 0;
    clq_lock(&plan->context->enqueue_lock);
    bool ok = first == end || clq_queue_await(queue, plan->slots, plan->slot_count, status);
    for (int i = first; ok && i < end; i++)
        ok = run_step(plan, queue, &plan->steps[i], event, status);
    if (ok) {
        ok = clq_queue_submit(queue, plan->slots, plan->slot_count, duration, status);
    } else {
        clq_status later_fault = {0};
        (void)clq_queue_submit(queue, plan->slots, plan->slot_count, plan->duration, &later_fault);
    }
    clq_unlock(&plan->context->enqueue_lock);
    return ok;
}

bool clq_plan_run(const clq_plan *plan, clq_queue *queue, clq_event *event, clq_status *status) {
    if (!queue) queue = &plan->context->queue;
    if (queue->context != plan->context) {
        return clq_fail(
            status, CLQ_VALUE_ERROR,
            "queue belongs to another context than the plan. Make it with clq.Queue(plan.context)");
    }
    int first = 0;
    for (int i = 0; i < plan->step_count; i++) {
        if (plan->steps[i].kind != CLQ_GUARD_STEP) continue;
        if (!enqueue_steps(plan, queue, first, i, event, status)) return false;
        if (!run_step(plan, queue, &plan->steps[i], event, status)) {
            /* An interrupted wait leaves the work running, and the next wait must know of it. */
            clq_status later_fault = {0};
            (void)enqueue_steps(plan, queue, plan->step_count, plan->step_count, NULL,
                                &later_fault);
            return false;
        }
        first = i + 1;
    }
    return enqueue_steps(plan, queue, first, plan->step_count, event, status);
}
