/* Compiled kernels, kept in memory for the life of their context and on disk for the next one.
 * A program is one file under kernels/, with one kernel that is named `run`. */
#ifndef CLQ_RUNTIME_PROGRAM_H
#define CLQ_RUNTIME_PROGRAM_H

#include "runtime/context.h"

int clq_programs_count(clq_context *context);

/* The context owns the result. `path` must be a string that lives for good. */
clq_program *clq_program_get(clq_context *context, const char *path, const clq_text *options,
                             clq_status *status);

#endif
