/* Enqueues a plan's steps. */
#include <string.h>

#include "plan/steps.h"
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

/* A kernel keeps its arguments, so those that it has are not set again. */
static bool set_arguments(const clq_plan *plan, const clq_queue *queue, clq_program *program,
                          const clq_kernel_arguments *arguments, clq_status *status) {
    for (int i = 0; i < arguments->count; i++) {
        const void *value = arguments->value[i];
        int64_t identity[2] = {arguments->value[i][0], arguments->value[i][1]};
        if (arguments->buffers >> i & 1U) {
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

static cl_mem memory_of(const clq_plan *plan, int use) { return plan->slots[use].buffer->memory; }

static bool run_launch(const clq_plan *plan, const clq_queue *queue, const clq_step *step,
                       cl_event *command, clq_status *status) {
    const clq_opencl *cl = plan->context->cl;
    clq_program *program = step->launch.program;
    clq_lock(&program->lock);
    bool ok = set_batch_modifier(cl, program, plan->hints.batch_modifier, status);
    ok = ok && set_arguments(plan, queue, program, &step->launch.arguments, status);
    ok = ok && CLQ_CALL(status, cl, EnqueueNDRangeKernel, queue->handle, program->kernel, 1, NULL,
                        &step->launch.global_size, &step->launch.local_size, 0, NULL, command);
    clq_unlock(&program->lock);
    return ok;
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

static bool run_step(const clq_plan *plan, clq_queue *queue, const clq_step *step,
                     cl_event *command, clq_status *status) {
    if (step->kind == CLQ_LAUNCH_STEP) return run_launch(plan, queue, step, command, status);
    if (step->kind == CLQ_GUARD_STEP) return run_guard(plan, queue, step, status);
    return CLQ_CALL(status, plan->context->cl, EnqueueCopyBuffer, queue->handle,
                    memory_of(plan, step->copy.from), memory_of(plan, step->copy.to),
                    step->copy.from_offset, step->copy.to_offset, step->copy.size, 0, NULL,
                    command);
}

bool clq_plan_run(const clq_plan *plan, clq_queue *queue, clq_event *event, clq_status *status) {
    bool ok =
        plan->step_count == 0 || clq_queue_await(queue, plan->slots, plan->slot_count, status);
    for (int i = 0; ok && i < plan->step_count; i++) {
        cl_event command = NULL;
        cl_event *place = event ? &command : NULL;
        ok = run_step(plan, queue, &plan->steps[i], place, status) ||
             (clq_pool_make_room(plan->context, status) &&
              run_step(plan, queue, &plan->steps[i], place, status)) ||
             clq_pool_tell_sizes(plan->context, clq_plan_bytes(plan), status);
        if (event && command) clq_event_add(event, plan->context, command);
    }
    if (ok) return clq_queue_submit(queue, plan->slots, plan->slot_count, plan->duration, status);
    clq_status later_fault = {0};
    (void)clq_queue_submit(queue, plan->slots, plan->slot_count, plan->duration, &later_fault);
    return false;
}
