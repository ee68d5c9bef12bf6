#include "runtime/program.h"

#include <stdlib.h>

#include "runtime/compile.h"

int clq_programs_count(clq_context *context) { return context->programs.count; }

static bool ask_largest_group(const clq_context *context, clq_program *program,
                              clq_status *status) {
    size_t largest = (size_t)context->device.max_group_size;
    const bool ok =
        !clq_limits_groups_by_kernel(&context->device) ||
        CLQ_CALL(status, context->cl, GetKernelWorkGroupInfo, program->kernel, context->device.id,
                 CLQ_CL_KERNEL_WORK_GROUP_SIZE, sizeof largest, &largest, NULL);
    program->largest_group = (int)clq_max((int64_t)largest, 1);
    return ok;
}

static clq_program *build(clq_context *context, const char *path, const clq_text *options,
                          clq_status *status) {
    clq_program *program = calloc(1, sizeof *program);
    if (!program) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    program->path = path;
    program->options = *options;
    program->handle = clq_compile(context, path, options->text, status);
    cl_int code = CLQ_CL_SUCCESS;
    if (program->handle) program->kernel = context->cl->CreateKernel(program->handle, "run", &code);
    if (!program->handle || !clq_opencl_ok(status, code, "clCreateKernel") ||
        !ask_largest_group(context, program, status)) {
        clq_program_destroy(program, context->cl);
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
