/* What a plan's steps are, for the two files that make them and run them. */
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

#endif
