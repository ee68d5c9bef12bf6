/* The steps of a plan. A step names each buffer, a kernel's too, by the number of its slot, so the
 * same steps can run on other memory. */
#ifndef CLQ_PLAN_STEPS_H
#define CLQ_PLAN_STEPS_H

#include "plan/launch.h"

typedef struct {
    enum { CLQ_LAUNCH_STEP, CLQ_COPY_STEP, CLQ_GUARD_STEP, CLQ_REPLAY_STEP } kind;
    union {
        struct {
            clq_program *program;
            clq_kernel_arguments arguments;
            size_t global_size, local_size;
            clq_role role;
            bool any_group;
        } launch;
        struct {
            int from, to;
            int64_t from_offset, to_offset, size;
        } copy;
        struct {
            int flag;
            clq_code code;
            const char *message;
        } guard;
        clq_replay replay; /* see plan/replay.h */
    };
} clq_step;

/* The slots that a step names. One may come twice. */
typedef struct {
    int count;
    int each[CLQ_MAX_KERNEL_ARGUMENTS];
    uint64_t lacks_offset; /* bit i: the step can use that slot only from its start */
} clq_step_slots;

clq_step_slots clq_slots_of(const clq_step *step);

/* Where a slot's bytes go: into another slot, this far from its start. */
typedef struct {
    int slot;
    int64_t shift;
} clq_move;

/* `moves` has an entry for each slot that the step names. */
clq_step clq_moved_step(const clq_step *step, const clq_move *moves);

#endif
