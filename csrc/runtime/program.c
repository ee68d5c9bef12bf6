#include "runtime/program.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/compile.h"
#include "runtime/context.h"

void clq_programs_init(clq_programs *programs, const char *cache_folder, int64_t cache_limit) {
    clq_mutex_init(&programs->lock);
    clq_mutex_init(&programs->build_lock);
    programs->cache_limit = cache_limit;
    if (cache_folder && strlen(cache_folder) < sizeof programs->cache_folder) {
        memcpy(programs->cache_folder, cache_folder, strlen(cache_folder) + 1);
    }
}

static void destroy(clq_context *context, clq_program *program) {
    if (program->kernel) context->cl->ReleaseKernel(program->kernel);
    if (program->handle) context->cl->ReleaseProgram(program->handle);
    clq_mutex_destroy(&program->lock);
    free(program);
}

void clq_programs_release(clq_context *context) {
    clq_programs *programs = &context->programs;
    for (int bucket = 0; bucket < CLQ_PROGRAM_BUCKETS; bucket++) {
        while (programs->buckets[bucket]) {
            clq_program *program = programs->buckets[bucket];
            programs->buckets[bucket] = program->next;
            destroy(context, program);
        }
    }
    clq_mutex_destroy(&programs->build_lock);
    clq_mutex_destroy(&programs->lock);
}

int clq_programs_count(clq_context *context) { return context->programs.count; }

static clq_program **bucket_of(clq_programs *programs, const clq_text *options) {
    return &programs->buckets[clq_hash(options->text, strlen(options->text)) % CLQ_PROGRAM_BUCKETS];
}

static clq_program *find(clq_programs *programs, const char *path, const clq_text *options) {
    clq_lock(&programs->lock);
    clq_program *program = *bucket_of(programs, options);
    while (program && (strcmp(program->path, path) != 0 ||
                       strcmp(program->options.text, options->text) != 0)) {
        program = program->next;
    }
    clq_unlock(&programs->lock);
    return program;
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
    clq_mutex_init(&program->lock);
    program->handle = clq_compile(context, path, options->text, status);
    cl_int code = CLQ_CL_SUCCESS;
    if (program->handle) program->kernel = context->cl->CreateKernel(program->handle, "run", &code);
    if (!program->handle || !clq_opencl_ok(status, code, "clCreateKernel")) {
        destroy(context, program);
        return NULL;
    }
    clq_programs *programs = &context->programs;
    clq_lock(&programs->lock);
    clq_program **bucket = bucket_of(programs, options);
    program->next = *bucket;
    *bucket = program;
    programs->count++;
    clq_unlock(&programs->lock);
    return program;
}

clq_program *clq_program_get(clq_context *context, const char *path, const clq_text *options,
                             clq_status *status) {
    clq_programs *programs = &context->programs;
    clq_journal_program(context, path, options->text);
    clq_program *program = find(programs, path, options);
    if (program) return program;
    clq_lock(&programs->build_lock);
    program = find(programs, path, options);
    if (!program) program = build(context, path, options, status);
    clq_unlock(&programs->build_lock);
    return program;
}
