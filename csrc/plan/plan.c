#include "plan/plan.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/host_copy.h"

clq_plan clq_plan_begin(clq_context *context, clq_status *status) {
    const int largest = context->device.max_group_size;
    return (clq_plan){.context = clq_context_retain(context),
                      .status = status,
                      .largest_groups = {largest, largest}};
}

void clq_plan_release(clq_plan *plan) {
    for (int i = 0; i < plan->slot_count; i++) clq_buffer_release(plan->slots[i].buffer);
    free(plan->slots);
    free(plan->lifetimes);
    free(plan->steps);
    clq_context_release(plan->context);
    *plan = (clq_plan){0};
}

/* The count of slots if there is none. */
static int find_slot(const clq_plan *plan, const clq_buffer *buffer) {
    int slot = 0;
    while (slot < plan->slot_count && plan->slots[slot].buffer != buffer) slot++;
    return slot;
}

static bool add_slot(clq_plan *plan, clq_use use, int lifetime) {
    if (!use.buffer) return false;
    assert(plan->slot_count >= 0);
    const size_t count = (size_t)plan->slot_count + 1;
    clq_use *slots = realloc(plan->slots, count * sizeof *slots);
    if (slots) plan->slots = slots;
    int *lifetimes = slots ? realloc(plan->lifetimes, count * sizeof *lifetimes) : NULL;
    if (!lifetimes) {
        clq_buffer_release(use.buffer);
        return clq_out_of_memory(plan->status);
    }
    plan->lifetimes = lifetimes;
    lifetimes[plan->slot_count] = lifetime;
    slots[plan->slot_count++] = use;
    return true;
}

bool clq_plan_hold(clq_plan *plan, clq_buffer *buffer, bool written) {
    const int slot = find_slot(plan, buffer);
    if (slot == plan->slot_count) return add_slot(plan, (clq_use){buffer, written}, CLQ_LASTING);
    plan->slots[slot].written |= written;
    clq_buffer_release(buffer);
    return true;
}

int clq_plan_slot_of(const clq_plan *plan, const clq_buffer *buffer) {
    const int slot = find_slot(plan, buffer);
    assert(slot < plan->slot_count && plan->lifetimes[slot] != CLQ_SPARE);
    return slot;
}

int64_t clq_plan_bytes(const clq_plan *plan) {
    int64_t total = 0;
    for (int slot = 0; slot < plan->slot_count; slot++) total += plan->slots[slot].buffer->size;
    return total;
}

/* The smallest that is large enough, or -1. */
static int spare_slot_for(const clq_plan *plan, int64_t size) {
    int best = -1;
    for (int slot = 0; slot < plan->slot_count; slot++) {
        const int64_t room = plan->slots[slot].buffer->size;
        if (plan->lifetimes[slot] != CLQ_SPARE || room < size) continue;
        if (best < 0 || room < plan->slots[best].buffer->size) best = slot;
    }
    return best;
}

static bool add_workspace(clq_plan *plan, clq_tensor *tensor, int lifetime) {
    tensor->buffer = (plan->hints.is_abstract ? clq_buffer_placeholder : clq_buffer_allocate)(
        plan->context, clq_byte_count(tensor), plan->status);
    return add_slot(plan, (clq_use){tensor->buffer, true}, lifetime);
}

bool clq_plan_allocate(clq_plan *plan, clq_tensor *tensor) {
    const int spare = spare_slot_for(plan, clq_byte_count(tensor));
    if (spare >= 0) {
        plan->lifetimes[spare] = plan->depth;
        tensor->buffer = plan->slots[spare].buffer;
        return true;
    }
    return add_workspace(plan, tensor, plan->depth);
}

bool clq_plan_allocate_derived(clq_plan *plan, clq_tensor *tensor) {
    return plan->hints.keeps_derived ? add_workspace(plan, tensor, CLQ_DERIVED)
                                     : clq_plan_allocate(plan, tensor);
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

bool clq_plan_add_step(clq_plan *plan, const clq_step *step) {
    clq_step *steps = realloc(plan->steps, (size_t)(plan->step_count + 1) * sizeof *steps);
    if (!steps) return clq_out_of_memory(plan->status);
    plan->steps = steps;
    plan->steps[plan->step_count++] = *step;
    return true;
}

static void number_buffers(const clq_plan *plan, clq_kernel_arguments *arguments) {
    for (int i = 0; i < arguments->count; i++) {
        if (!(arguments->buffers >> i & 1U)) continue;
        const clq_buffer *buffer;
        memcpy((void *)&buffer, arguments->value[i], sizeof(clq_buffer *));
        arguments->value[i][0] = clq_plan_slot_of(plan, buffer);
    }
}

/* Lowers one of the limits for the next try. The plan's own groups may be all that is too large. */
static bool refuse_group(clq_plan *plan, const clq_program *program, int group_size) {
    clq_group_limits *limits = &plan->largest_groups;
    *(group_size <= limits->adaptable ? &limits->adaptable : &limits->fixed) =
        program->largest_group;
    clq_status_set(plan->status, CLQ_VALUE_ERROR,
                   "%s allows the kernel %s work-groups of at most %d items, not %d. Leave "
                   "variant and local_size out",
                   clq_plan_device(plan)->name, program->path, program->largest_group, group_size);
    plan->status->refuses_group = true;
    return false;
}

bool clq_plan_launch(clq_plan *plan, const clq_launch *launch, int64_t groups, int group_size) {
    if (groups == 0) return true;
    if (groups > INT32_MAX) {
        return clq_fail(plan->status, CLQ_VALUE_ERROR,
                        "the work needs more than 2**31 work-groups. Split it into several calls");
    }
    clq_launch sized = *launch;
    clq_define(&sized, "GROUP", group_size);
    if (clq_text_is_full(&sized.defines)) {
        return clq_fail(plan->status, CLQ_BUILD_ERROR,
                        "%s has too many build options, which is a bug in clquant", sized.path);
    }
    number_buffers(plan, &sized.arguments);
    clq_program *program = clq_program_get(plan->context, sized.path, &sized.defines, plan->status);
    if (!program) return false;
    if (group_size > program->largest_group) return refuse_group(plan, program, group_size);
    return clq_plan_add_step(plan,
                             &(clq_step){
                                 CLQ_LAUNCH_STEP,
                                 .launch = {program, sized.arguments, (size_t)(groups * group_size),
                                            (size_t)group_size, launch->role, launch->any_group},
                             });
}

bool clq_plan_copy_bytes(clq_plan *plan, const clq_tensor *from, const clq_tensor *to) {
    const clq_step step = {
        CLQ_COPY_STEP,
        .copy = {clq_plan_slot_of(plan, from->buffer), clq_plan_slot_of(plan, to->buffer),
                 from->offset, to->offset, clq_byte_count(from)},
    };
    return step.copy.size == 0 || clq_plan_add_step(plan, &step);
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
    return clq_plan_add_step(
        plan, &(clq_step){CLQ_GUARD_STEP,
                          .guard = {clq_plan_slot_of(plan, flag->buffer), code, message}});
}

bool clq_plan_has_guard(const clq_plan *plan, int first_step) {
    for (int step = first_step; step < plan->step_count; step++) {
        if (plan->steps[step].kind == CLQ_GUARD_STEP) return true;
    }
    return false;
}
