#include "plan/plan.h"

#include <stdlib.h>
#include <string.h>

#include "base/host_copy.h"

struct clq_step {
    enum { LAUNCH, COPY, GUARD } kind;
    union {
        struct {
            clq_program *program;
            clq_kernel_arguments arguments;
            size_t global_size, local_size;
        } launch;
        struct {
            cl_mem from, to;
            size_t from_offset, to_offset, size;
        } copy;
        struct {
            cl_mem flag;
            clq_code code;
            const char *message;
        } guard;
    };
};

clq_plan clq_plan_begin(clq_context *context, clq_status *status) {
    return (clq_plan){.context = clq_context_retain(context), .status = status};
}

void clq_plan_release(clq_plan *plan) {
    for (int i = 0; i < plan->buffer_count; i++) clq_buffer_release(plan->buffers[i]);
    free((void *)plan->buffers);
    free(plan->steps);
    clq_context_release(plan->context);
    *plan = (clq_plan){0};
}

bool clq_plan_hold(clq_plan *plan, clq_buffer *buffer) {
    if (!buffer) return false;
    const size_t size = (size_t)(plan->buffer_count + 1) * sizeof(clq_buffer *);
    clq_buffer **buffers = (clq_buffer **)realloc((void *)plan->buffers, size);
    if (!buffers) {
        clq_buffer_release(buffer);
        return clq_out_of_memory(plan->status);
    }
    plan->buffers = buffers;
    plan->buffers[plan->buffer_count++] = buffer;
    return true;
}

bool clq_plan_allocate(clq_plan *plan, clq_tensor *tensor) {
    tensor->buffer = clq_buffer_allocate(plan->context, clq_byte_count(tensor), plan->status);
    return clq_plan_hold(plan, tensor->buffer);
}

bool clq_plan_snapshot(clq_plan *plan, const clq_tensor *host, clq_tensor *device) {
    *device = clq_tensor_of(host->dtype, &host->shape);
    const int64_t size = clq_byte_count(host);
    const clq_device *target = clq_plan_device(plan);
    if (!(target->features & CLQ_HOST_MEMORY) || size == 0 || size > target->max_buffer) {
        return clq_plan_allocate(plan, device) && clq_upload(host, device, plan->status);
    }
    char *gathered = NULL;
    if (host->swapped || !clq_is_dense(host)) {
        gathered = malloc((size_t)size);
        if (!gathered) return clq_out_of_memory(plan->status);
        clq_host_copy(CLQ_GATHER, host, 0, clq_count(host), gathered);
    }
    device->buffer =
        clq_buffer_snapshot(plan->context, gathered ? gathered : host->host, size, plan->status);
    free(gathered);
    return clq_plan_hold(plan, device->buffer);
}

static bool add_step(clq_plan *plan, const clq_step *step) {
    clq_step *steps = realloc(plan->steps, (size_t)(plan->step_count + 1) * sizeof *steps);
    if (!steps) return clq_out_of_memory(plan->status);
    plan->steps = steps;
    plan->steps[plan->step_count++] = *step;
    return true;
}

bool clq_plan_launch(clq_plan *plan, const clq_launch *launch, int64_t groups, int group_size) {
    if (groups == 0) return true;
    if (groups > INT32_MAX) {
        return clq_fail(plan->status, CLQ_VALUE_ERROR,
                        "the work needs more than 2**31 work-groups. Split it into several calls");
    }
    clq_launch sized = *launch;
    clq_define(&sized, "GROUP", group_size);
    clq_program *program = clq_program_get(plan->context, sized.path, &sized.defines, plan->status);
    return program &&
           add_step(plan, &(clq_step){
                              LAUNCH,
                              .launch = {program, launch->arguments, (size_t)(groups * group_size),
                                         (size_t)group_size},
                          });
}

bool clq_plan_copy_bytes(clq_plan *plan, const clq_tensor *from, const clq_tensor *to) {
    const clq_step step = {
        COPY,
        .copy = {from->buffer->memory, to->buffer->memory, (size_t)from->offset, (size_t)to->offset,
                 (size_t)clq_byte_count(from)},
    };
    return step.copy.size == 0 || add_step(plan, &step);
}

bool clq_plan_flag(clq_plan *plan, clq_tensor *flag) {
    int32_t zero = 0;
    clq_tensor host = clq_vector_of(CLQ_INT32, 1);
    clq_tensor cleared;
    *flag = host;
    host.host = (char *)&zero;
    return clq_plan_snapshot(plan, &host, &cleared) && clq_plan_allocate(plan, flag) &&
           clq_plan_copy_bytes(plan, &cleared, flag);
}

bool clq_plan_guard(clq_plan *plan, const clq_tensor *flag, clq_code code, const char *message) {
    return add_step(plan, &(clq_step){GUARD, .guard = {flag->buffer->memory, code, message}});
}

static bool run_launch(clq_context *context, const clq_step *step, clq_status *status) {
    clq_program *program = step->launch.program;
    const clq_kernel_arguments *arguments = &step->launch.arguments;
    bool ok = true;
    clq_lock(&program->lock);
    for (int i = 0; ok && i < arguments->count; i++) {
        ok = CLQ_CALL(status, context->cl, SetKernelArg, program->kernel, (cl_uint)i,
                      arguments->size[i], arguments->value[i]);
    }
    ok =
        ok && CLQ_CALL(status, context->cl, EnqueueNDRangeKernel, context->queue, program->kernel,
                       1, NULL, &step->launch.global_size, &step->launch.local_size, 0, NULL, NULL);
    clq_unlock(&program->lock);
    return ok;
}

static bool run_guard(clq_context *context, const clq_step *step, clq_status *status) {
    cl_int raised = 0;
    if (!CLQ_CALL(status, context->cl, EnqueueReadBuffer, context->queue, step->guard.flag, true, 0,
                  sizeof raised, &raised, 0, NULL, NULL)) {
        return false;
    }
    return !raised || clq_fail(status, step->guard.code, "%s", step->guard.message);
}

static bool run_step(clq_context *context, const clq_step *step, clq_status *status) {
    if (step->kind == LAUNCH) return run_launch(context, step, status);
    if (step->kind == GUARD) return run_guard(context, step, status);
    return CLQ_CALL(status, context->cl, EnqueueCopyBuffer, context->queue, step->copy.from,
                    step->copy.to, step->copy.from_offset, step->copy.to_offset, step->copy.size, 0,
                    NULL, NULL);
}

bool clq_plan_run(const clq_plan *plan, clq_status *status) {
    for (int i = 0; i < plan->step_count; i++) {
        if (!run_step(plan->context, &plan->steps[i], status)) return false;
    }
    return CLQ_CALL(status, plan->context->cl, Flush, plan->context->queue);
}
