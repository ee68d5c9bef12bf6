/* The steps of a plan. A step names each buffer, a kernel's too, by the number of its slot, so the
 * same steps can run on other memory. */
#ifndef CLQ_PLAN_STEPS_H
#define CLQ_PLAN_STEPS_H

#include "plan/launch.h"

typedef struct {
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
            int64_t from_offset, to_offset, size;
        } copy;
        struct {
            int flag;
            clq_code code;
            const char *message;
        } guard;
    };
} clq_step;

#endif
