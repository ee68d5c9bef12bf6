#include "plan/plan.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/host_copy.h"
#include "plan/steps.h"

clq_plan clq_plan_begin(clq_context *context, clq_status *status) {
    return (clq_plan){.context = clq_context_retain(context), .status = status};
}

void clq_plan_release(clq_plan *plan) {
    for (int i = 0; i < plan->slot_count; i++) clq_buffer_release(plan->slots[i].buffer);
    free(plan->slots);
    free(plan->steps);
    clq_context_release(plan->context);
    *plan = (clq_plan){0};
}

bool clq_plan_hold(clq_plan *plan, clq_buffer *buffer, bool written) {
    if (!buffer) return false;
    clq_use *uses = realloc(plan->slots, (size_t)(plan->slot_count + 1) * sizeof *uses);
    if (!uses) {
        clq_buffer_release(buffer);
        return clq_out_of_memory(plan->status);
    }
    plan->slots = uses;
    plan->slots[plan->slot_count++] = (clq_use){buffer, written};
    return true;
}

int clq_plan_slot_of(const clq_plan *plan, const clq_buffer *buffer) {
    int use = 0;
    while (use < plan->slot_count && plan->slots[use].buffer != buffer) use++;
    assert(use < plan->slot_count);
    return use;
}

int64_t clq_plan_bytes(const clq_plan *plan) {
    int64_t total = 0;
    for (int use = 0; use < plan->slot_count; use++) {
        const clq_buffer *buffer = plan->slots[use].buffer;
        if (clq_plan_slot_of(plan, buffer) == use) total += buffer->size;
    }
    return total;
}

bool clq_plan_allocate(clq_plan *plan, clq_tensor *tensor) {
    for (int use = plan->next_spare; use < plan->spare_end; use++) {
        const clq_use *spare = &plan->slots[use];
        if (!spare->written || spare->buffer->size < clq_byte_count(tensor)) continue;
        plan->next_spare = use + 1;
        tensor->buffer = spare->buffer;
        return true;
    }
    tensor->buffer = clq_buffer_allocate(plan->context, clq_byte_count(tensor), plan->status);
    return clq_plan_hold(plan, tensor->buffer, true);
}

bool clq_plan_snapshot(clq_plan *plan, const clq_tensor *host, clq_tensor *device) {
    *device = clq_tensor_of(host->dtype, &host->shape);
    const int64_t size = clq_byte_count(host);
    const clq_device *target = clq_plan_device(plan);
    if (!(target->features & CLQ_HOST_MEMORY) || size == 0 || size > target->max_buffer) {
        device->buffer = clq_buffer_allocate(plan->context, size, plan->status);
        return clq_plan_hold(plan, device->buffer, false) && clq_upload(host, device, plan->status);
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
    return clq_plan_hold(plan, device->buffer, false);
}

static bool add_step(clq_plan *plan, const clq_step *step) {
    clq_step *steps = realloc(plan->steps, (size_t)(plan->step_count + 1) * sizeof *steps);
    if (!steps) return clq_out_of_memory(plan->status);
    plan->steps = steps;
    plan->steps[plan->step_count++] = *step;
    return true;
}

static void index_buffers(const clq_plan *plan, clq_kernel_arguments *arguments) {
    for (int i = 0; i < arguments->count; i++) {
        if (!(arguments->buffers >> i & 1U)) continue;
        const clq_buffer *buffer;
        memcpy((void *)&buffer, arguments->value[i], sizeof(clq_buffer *));
        arguments->value[i][0] = clq_plan_slot_of(plan, buffer);
    }
}

bool clq_plan_launch(clq_plan *plan, const clq_launch *launch, int64_t groups, int group_size) {
    if (groups == 0) return true;
    if (groups > INT32_MAX) {
        return clq_fail(plan->status, CLQ_VALUE_ERROR,
                        "the work needs more than 2**31 work-groups. Split it into several calls");
    }
    clq_launch sized = *launch;
    clq_define(&sized, "GROUP", group_size);
    index_buffers(plan, &sized.arguments);
    clq_program *program = clq_program_get(plan->context, sized.path, &sized.defines, plan->status);
    return program &&
           add_step(plan, &(clq_step){
                              CLQ_LAUNCH_STEP,
                              .launch = {program, sized.arguments, (size_t)(groups * group_size),
                                         (size_t)group_size, launch->role, launch->any_group},
                          });
}

bool clq_plan_copy_bytes(clq_plan *plan, const clq_tensor *from, const clq_tensor *to) {
    const clq_step step = {
        CLQ_COPY_STEP,
        .copy = {clq_plan_slot_of(plan, from->buffer), clq_plan_slot_of(plan, to->buffer),
                 (size_t)from->offset, (size_t)to->offset, (size_t)clq_byte_count(from)},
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
    return add_step(plan,
                    &(clq_step){CLQ_GUARD_STEP,
                                .guard = {clq_plan_slot_of(plan, flag->buffer), code, message}});
}

bool clq_plan_has_guard(const clq_plan *plan, int first_step) {
    for (int step = first_step; step < plan->step_count; step++) {
        if (plan->steps[step].kind == CLQ_GUARD_STEP) return true;
    }
    return false;
}

static bool outranks(const clq_step *later, const clq_step *earlier) {
    if (later->launch.role == CLQ_MAIN || earlier->launch.role == CLQ_PLACING) return true;
    return later->launch.role == CLQ_ORDINARY && earlier->launch.role == CLQ_ORDINARY &&
           later->launch.global_size > earlier->launch.global_size;
}

static const clq_step *main_launch(const clq_plan *plan) {
    const clq_step *found = NULL;
    for (const clq_step *step = plan->steps; step < plan->steps + plan->step_count; step++) {
        if (step->kind == CLQ_LAUNCH_STEP && (!found || outranks(step, found))) found = step;
    }
    return found;
}

/* A CPU's driver may put the private memory of all a group's items on one thread's stack. */
static int largest_group(const clq_device *device) {
    int largest = device->kind == CLQ_CPU ? 256 : 1024;
    while (largest > 1 && largest > device->max_group_size) largest /= 2;
    return largest;
}

bool clq_plan_report(const clq_plan *plan, int step, clq_launch_report *report) {
    const clq_step *found = &plan->steps[step];
    if (found->kind != CLQ_LAUNCH_STEP) return false;

    *report = (clq_launch_report){
        .path = found->launch.program->path,
        .options = found->launch.program->options.text,
        .global_size = (int64_t)found->launch.global_size,
        .local_size = (int64_t)found->launch.local_size,
        .largest_local_size = found->launch.any_group ? largest_group(clq_plan_device(plan)) : 0,
        .is_main = found == main_launch(plan),
    };
    return true;
}
