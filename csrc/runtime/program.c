#include "runtime/program.h"

#include <stdlib.h>

#include "runtime/compile.h"

int clq_programs_count(clq_context *context) { return context->programs.count; }

static clq_program *build(clq_context *context, const char *path, const clq_text *options,
                          clq_status *status) {
    clq_program *program = calloc(1, sizeof *program);
    if (!program) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    program->path = path;
    program->options = *options;
    clq_compiled compiled;
    if (clq_compile(context, path, options->text, &compiled, status))
        program->kernel =
            CLQ_LAUNCHER(&context->link, load, &compiled, &program->largest_group, status);
    if (!program->kernel) {
        free(program);
        return NULL;
    }
    clq_programs_add(&context->programs, program);
    return program;
}

clq_program *clq_program_get(clq_context *context, const char *path, const clq_text *options,
                             clq_status *status) {
    clq_programs *programs = &context->programs;
    clq_journal_program(context, path, options->text);
    clq_program *program = clq_programs_find(programs, path, options);
    if (program) return program;
    clq_lock(&programs->build_lock);
    program = clq_programs_find(programs, path, options);
    if (!program) program = build(context, path, options, status);
    clq_unlock(&programs->build_lock);
    return program;
}
