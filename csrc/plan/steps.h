/* What a plan's steps are, for the files that make, run and keep them. A step names each buffer,
 * a kernel's too, by its index in the plan's uses, so the same steps can run on other buffers. */
#ifndef CLQ_PLAN_STEPS_H
#define CLQ_PLAN_STEPS_H

#include "plan/plan.h"

struct clq_step {
    enum { CLQ_LAUNCH_STEP, CLQ_COPY_STEP, CLQ_GUARD_STEP } kind;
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
            size_t from_offset, to_offset, size;
        } copy;
        struct {
            int flag;
            clq_code code;
            const char *message;
        } guard;
    };
};

#endif
