/* One kernel launch being put together: its file, its build options and its arguments in order.
 * Types and tiles are options. Sizes are arguments, so that all sizes share a program. */
#ifndef CLQ_PLAN_LAUNCH_H
#define CLQ_PLAN_LAUNCH_H

#include "base/tensor.h"
#include "runtime/program.h"

typedef struct {
    int count;
    int work_counter_place; /* from 1; 0 for none */
    uint64_t buffers;       /* a bit for each argument whose value is a clq_buffer's address */
    unsigned char size[CLQ_MAX_KERNEL_ARGUMENTS];
    /* The bytes that an argument counts in if it is an offset into the buffer before it, or 0. */
    unsigned char offset_unit[CLQ_MAX_KERNEL_ARGUMENTS];
    int64_t value[CLQ_MAX_KERNEL_ARGUMENTS][2];
} clq_kernel_arguments;

/* Which launch a plan reports as its main one: the last CLQ_MAIN, or else the largest CLQ_ORDINARY.
 */
typedef enum { CLQ_ORDINARY, CLQ_MAIN, CLQ_PLACING } clq_role;

typedef struct {
    const char *path; /* under kernels/ */
    clq_text defines;
    clq_kernel_arguments arguments;
    clq_role role;
    bool any_group; /* its group size follows the plan's hint */
} clq_launch;

void clq_define(clq_launch *launch, const char *name, int value);

/* Defines `name` as `prefix` and `word` joined. Both come from the core's tables, not from users.
 */
void clq_define_word(clq_launch *launch, const char *name, const char *prefix, const char *word);

/* Defines `name` as the type's NumPy name, which common/types.h knows. */
void clq_define_type(clq_launch *launch, const char *name, clq_dtype dtype);

void clq_pass(clq_launch *launch, const void *value, size_t size);
void clq_pass_long(clq_launch *launch, int64_t value);

/* For kernels/common/divisor.h. It is from 1 to INT32_MAX. */
void clq_pass_divisor(clq_launch *launch, int64_t divisor);

/* For a plain pointer to the start of a workspace, or null if the tensor has no buffer. */
void clq_pass_buffer(clq_launch *launch, const clq_tensor *tensor);

/* The work counters of whichever queue the plan runs on. */
void clq_pass_work_counter(clq_launch *launch);

/* For a kernel's INPUT or OUTPUT. A tensor with no buffer is passed as a null pointer. */
void clq_pass_tensor(clq_launch *launch, const clq_tensor *tensor);

/* The same, for a kernel that takes it as uchar whatever its type. */
void clq_pass_bytes(clq_launch *launch, const clq_tensor *tensor);

/* For a kernel's PARAMETER: a dense device tensor, or one element that all indices share.
 * A single host element goes by value; so do `absent_bits`, for a tensor that was not given. */
void clq_pass_parameter(clq_launch *launch, const clq_tensor *tensor, uint32_t absent_bits);

/* The bits of a single host element, widened with zeros. */
uint64_t clq_scalar_bits(const clq_tensor *tensor);

#endif
