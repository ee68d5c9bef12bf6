/* A plan is a list of steps over numbered slots, with everything decided: compiled kernels,
 * arguments and sizes. A slot is one buffer. plan/run.h runs a plan, any number of times, and
 * plan/unbound.h gives its slots other memory.
 *
 * A plan holds a reference to every buffer that it was given or that it made, so the tensors that
 * these functions hand out are valid for as long as it is. */
#ifndef CLQ_PLAN_PLAN_H
#define CLQ_PLAN_PLAN_H

#include "plan/choice.h"
#include "plan/steps.h"
#include "runtime/queue.h"
#include "runtime/transfer.h"

typedef struct clq_variant clq_variant;

/* What the caller asks of the launches. 0 leaves it to the plan. */
typedef struct {
    int local_size; /* a power of two that the device allows */
    int batch_modifier;
    clq_choice choice;
    bool is_abstract;   /* its operands and its workspace are placeholders: see plan/unbound.h */
    bool keeps_derived; /* each in a slot of its own: see clq_plan_allocate_derived */
    clq_offers *offers; /* where to list the last schedule's choices; may be NULL */
} clq_hints;

/* A driver may allow a kernel smaller work-groups than the device's largest. These are the limits
 * for the kernels that take any size, and for the variants that are written for one. */
typedef struct {
    int adaptable, fixed;
} clq_group_limits;

/* A slot's lifetime is one of these, or the depth of the part that uses it: see plan/parts.h. */
enum { CLQ_DERIVED = -2, CLQ_SPARE = -1, CLQ_LASTING = 0 };

typedef struct {
    clq_context *context;
    clq_hints hints;
    const clq_variant *variant; /* of the operator's main kernel */
    clq_step *steps;
    int step_count;
    clq_use *slots;
    int slot_count;
    const int64_t *shifts; /* bytes to add to the steps' offsets in each slot; may be NULL */
    int64_t duration;      /* see plan/duration.h */

    /* These serve while the plan is being made. */
    clq_status *status;
    clq_group_limits largest_groups;
    int *lifetimes;
    int depth; /* of the parts within parts that are being planned */
} clq_plan;

clq_plan clq_plan_begin(clq_context *context, clq_status *status);
void clq_plan_release(clq_plan *plan);

static inline const clq_device *clq_plan_device(const clq_plan *plan) {
    return &plan->context->device;
}

static inline bool clq_plan_may_form_clusters(const clq_plan *plan) {
    return plan->context->link.launcher->forms_clusters;
}

static inline clq_chooser clq_plan_chooser(const clq_plan *plan) {
    if (plan->hints.offers) plan->hints.offers->count = 0;
    return (clq_chooser){.wanted = plan->hints.choice, .offers = plan->hints.offers};
}

/* Takes over the caller's reference, even on failure. NULL passes on an allocation's failure. */
bool clq_plan_hold(clq_plan *plan, clq_buffer *buffer, bool written);

/* Of a buffer that the plan holds. */
int clq_plan_slot_of(const clq_plan *plan, const clq_buffer *buffer);

/* The size of all the buffers that it holds. */
int64_t clq_plan_bytes(const clq_plan *plan);

/* Gives a dense description new memory on the device. */
bool clq_plan_allocate(clq_plan *plan, clq_tensor *tensor);

/* The same, for another form of some operands, such as packed weights: once a step has read a byte
 * of it, no step writes that byte. If the operands are constants, a graph fills it only once. */
bool clq_plan_allocate_derived(clq_plan *plan, clq_tensor *tensor);

/* Puts a host tensor's elements on the device, dense, as they are now and without waiting. */
bool clq_plan_snapshot(clq_plan *plan, const clq_tensor *host, clq_tensor *device);

bool clq_plan_add_step(clq_plan *plan, const clq_step *step);

/* Compiles the launch's program and adds a step. If the driver refuses the kernel such groups, it
 * lowers `largest_groups` and fails, and the status says so. */
bool clq_plan_launch(clq_plan *plan, const clq_launch *launch, int64_t groups, int group_size);

/* A kernel reports a fault by setting a flag, an int. The guard waits for the device, and stops
 * the run with the error if the flag is set. `message` must live for good. */
bool clq_plan_flag(clq_plan *plan, clq_tensor *flag);
bool clq_plan_guard(clq_plan *plan, const clq_tensor *flag, clq_code code, const char *message);
bool clq_plan_has_guard(const clq_plan *plan, int first_step);

/* Both tensors are dense and have the same number of bytes. */
bool clq_plan_copy_bytes(clq_plan *plan, const clq_tensor *from, const clq_tensor *to);

#endif
