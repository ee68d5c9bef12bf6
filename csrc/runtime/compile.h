/* Turns an embedded kernel file into what the context's launcher loads, by way of the disk cache.
 */
#ifndef CLQ_RUNTIME_COMPILE_H
#define CLQ_RUNTIME_COMPILE_H

#include "runtime/context.h"

/* The caller owns what is compiled. One thread at a time may call it for a context. */
bool clq_compile(clq_context *context, const char *path, const char *defines,
                 clq_compiled *compiled, clq_status *status);

/* Notes the file and the options that it is built with, if there is a journal. */
void clq_journal_program(clq_context *context, const char *path, const char *defines);

#endif
