/* Compiled kernels, kept in memory for the life of their context and on disk for the next one.
 * A program is one file under kernels/, with one kernel that is named `run`. */
#ifndef CLQ_RUNTIME_PROGRAM_H
#define CLQ_RUNTIME_PROGRAM_H

#include <stdatomic.h>

#include "base/system.h"
#include "base/text.h"
#include "runtime/opencl.h"

typedef struct clq_context clq_context;

enum { CLQ_MAX_KERNEL_ARGUMENTS = 48 };

typedef struct clq_program {
    struct clq_program *next;
    const char *path;
    clq_text options;
    cl_program handle;
    cl_kernel kernel;
    /* As last set on the kernel, with its serial for a buffer. */
    cl_int batch_modifier;
    int arguments_set;
    int64_t arguments[CLQ_MAX_KERNEL_ARGUMENTS][2];
    clq_mutex lock; /* held from setting the kernel's arguments until it is enqueued */
} clq_program;

enum { CLQ_PROGRAM_BUCKETS = 256, CLQ_MAX_PATH = 4096 };

typedef struct {
    clq_mutex lock;       /* guards the buckets */
    clq_mutex build_lock; /* one build at a time, without holding up look-ups */
    clq_program *buckets[CLQ_PROGRAM_BUCKETS];
    atomic_int count;
    char cache_folder[CLQ_MAX_PATH]; /* empty for none */
    int64_t cache_limit;             /* in bytes */
} clq_programs;

void clq_programs_init(clq_programs *programs, const char *cache_folder, int64_t cache_limit);
void clq_programs_release(clq_context *context);
int clq_programs_count(clq_context *context);

/* The context owns the result. `path` must be a string that lives for good. */
clq_program *clq_program_get(clq_context *context, const char *path, const clq_text *options,
                             clq_status *status);

#endif
