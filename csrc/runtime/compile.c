#include "runtime/compile.h"

#include <stdlib.h>
#include <string.h>

#include "runtime/disk_cache.h"
#include "runtime/journal.h"
#include "runtime/opencl_launcher.h"
#include "runtime/ptx.h"
#include "runtime/sources.h"

typedef struct {
    clq_context *context;
    const char *path;
    const char *source;
    char options[sizeof(clq_text) + 128];
} build_job;

static const char *source_at(const char *path) {
    const clq_source *source = clq_sources;
    while (source->path && strcmp(source->path, path) != 0) source++;
    return source->text;
}

static char *build_log(const clq_context *context, cl_program program) {
    size_t size = 0;
    context->device.cl->GetProgramBuildInfo(program, context->device.id, CLQ_CL_PROGRAM_BUILD_LOG,
                                            0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log) {
        context->device.cl->GetProgramBuildInfo(program, context->device.id,
                                                CLQ_CL_PROGRAM_BUILD_LOG, size, log, NULL);
    }
    return log;
}

/* Releases the program if it does not build. */
static cl_program build(const build_job *job, cl_program program, clq_status *status) {
    const clq_context *context = job->context;
    const cl_int code =
        context->device.cl->BuildProgram(program, 1, &context->device.id, job->options, NULL, NULL);
    if (code == CLQ_CL_SUCCESS) return program;
    clq_status_clear(status);
    const bool is_short = code == CLQ_CL_OUT_OF_HOST_MEMORY;
    clq_status_set(status, is_short ? CLQ_MEMORY_ERROR : CLQ_BUILD_ERROR,
                   "clBuildProgram %s (%d) for %s on %s, with %s",
                   is_short ? "ran out of host memory" : "failed", code, job->path,
                   context->device.name, job->options);
    if (!is_short) status->log = build_log(context, program);
    context->device.cl->ReleaseProgram(program);
    return NULL;
}

static cl_program build_source_once(const build_job *job, clq_status *status) {
    const char *source = job->source;
    cl_int code;
    cl_program program = job->context->device.cl->CreateProgramWithSource(job->context->link.opencl,
                                                                          1, &source, NULL, &code);
    if (!clq_opencl_ok(status, code, "clCreateProgramWithSource")) return NULL;
    return build(job, program, status);
}

/* Processes that race on PoCL's own cache can fail a build, with no error in its log. */
static cl_program build_source(const build_job *job, clq_status *status) {
    enum { ATTEMPTS = 4 };
    for (int attempt = 1;; attempt++) {
        cl_program program = build_source_once(job, status);
        if (program || attempt == ATTEMPTS || !status->log || strstr(status->log, "error"))
            return program;
        clq_status_clear(status);
    }
}

static cl_program build_binary(const build_job *job, const clq_bytes *binary, clq_status *status) {
    const clq_context *context = job->context;
    const unsigned char *bytes = (const unsigned char *)binary->data;
    cl_int code;
    cl_program program = context->device.cl->CreateProgramWithBinary(
        context->link.opencl, 1, &context->device.id, &binary->size, &bytes, NULL, &code);
    if (!clq_opencl_ok(status, code, "clCreateProgramWithBinary")) return NULL;
    return build(job, program, status);
}

/* Empty if the driver has none to give. A zero follows the last byte. */
static clq_bytes binary_of(const clq_opencl *cl, cl_program program) {
    clq_bytes binary = {0};
    cl->GetProgramInfo(program, CLQ_CL_PROGRAM_BINARY_SIZES, sizeof binary.size, &binary.size,
                       NULL);
    if (binary.size > 0) binary.data = calloc(binary.size + 1, 1);
    if (binary.data && cl->GetProgramInfo(program, CLQ_CL_PROGRAM_BINARIES, sizeof binary.data,
                                          (void *)&binary.data, NULL) == CLQ_CL_SUCCESS) {
        return binary;
    }
    free(binary.data);
    return (clq_bytes){0};
}

static bool loads_binaries(const build_job *job) {
    return job->context->link.launcher->loads_binaries;
}

/* Gives the binary too if there is any use for it, even on failure. */
static bool build_afresh(const build_job *job, clq_compiled *compiled, clq_status *status) {
    const clq_opencl *cl = job->context->device.cl;
    cl_program program =
        clq_opencl_open(&job->context->link, status) ? build_source(job, status) : NULL;
    if (!program) return false;
    const bool retargets = clq_ptx_needs_retargeting(job->source);
    const bool needs_binary = retargets || loads_binaries(job);
    if (needs_binary || job->context->programs.cache_folder[0])
        compiled->binary = binary_of(cl, program);
    if (!needs_binary) {
        compiled->program = program;
        return true;
    }
    cl->ReleaseProgram(program);
    if (retargets && !clq_ptx_retarget(&compiled->binary, status)) return false;
    if (loads_binaries(job)) return true;
    compiled->program = build_binary(job, &compiled->binary, status);
    return compiled->program != NULL;
}

/* Everything that a binary depends on. The caller frees it. */
static char *cache_key(const build_job *job) {
    const clq_device *device = &job->context->device;
    const size_t size = sizeof *device + sizeof job->options + strlen(job->source);
    char *key = malloc(size);
    if (key) {
        snprintf(key, size, "%s\n%s\n%s\n%x\n%s\n%s", device->name, device->driver_version,
                 device->platform_version, device->features, job->options, job->source);
    }
    return key;
}

static bool build_cached(const build_job *job, const char *key, clq_compiled *compiled) {
    clq_bytes binary = clq_disk_cache_load(job->context->programs.cache_folder, key);
    if (!binary.data) return false;
    if (loads_binaries(job)) {
        compiled->binary = binary;
        return true;
    }
    clq_status ignored = {0};
    compiled->program = build_binary(job, &binary, &ignored);
    clq_status_clear(&ignored);
    free(binary.data);
    return compiled->program != NULL;
}

/* One process builds while the others wait. PoCL makes a binary by walking the program's folder in
 * its own cache, and crashes if another process's temporary file vanishes from it meanwhile. */
static bool build_for_all(const build_job *job, const char *key, clq_compiled *compiled,
                          clq_status *status) {
    const clq_programs *programs = &job->context->programs;
    const int claim = clq_disk_cache_claim(programs->cache_folder, key);
    bool ok = claim >= 0 && build_cached(job, key, compiled);
    if (!ok) {
        ok = build_afresh(job, compiled, status);
        if (ok && compiled->binary.data)
            clq_disk_cache_store(programs->cache_folder, programs->cache_limit, key,
                                 &compiled->binary);
    }
    clq_disk_cache_release(programs->cache_folder, key, claim);
    return ok;
}

static void set_options(build_job *job, const char *defines) {
    const bool rounded_division = job->context->device.features & CLQ_ROUNDED_DIVISION;
    snprintf(job->options, sizeof job->options, "-cl-std=CL%s -w%s%s%s%s",
             strstr(defines, "-DOPENCL_C_3=") ? "3.0" : "1.2",
             job->context->unoptimized ? " -cl-opt-disable" : "",
             job->context->device.has_callable_kernels ? " -DCALLABLE" : "",
             rounded_division ? " -cl-fp32-correctly-rounded-divide-sqrt -DROUNDED_DIVISION" : "",
             defines);
}

void clq_journal_program(clq_context *context, const char *path, const char *defines) {
    if (!clq_journal_is_open()) return;
    build_job job = {.context = context};
    set_options(&job, defines);
    clq_journal_note("program", path, job.options);
}

bool clq_compile(clq_context *context, const char *path, const char *defines,
                 clq_compiled *compiled, clq_status *status) {
    build_job job = {context, path, source_at(path), ""};
    if (!job.source)
        return clq_fail(status, CLQ_BUILD_ERROR, "this build of clquant lacks kernels/%s", path);
    set_options(&job, defines);

    char *key = context->programs.cache_folder[0] ? cache_key(&job) : NULL;
    *compiled = (clq_compiled){0};
    const bool ok =
        key ? build_cached(&job, key, compiled) || build_for_all(&job, key, compiled, status)
            : build_afresh(&job, compiled, status);
    if (!ok || !loads_binaries(&job)) {
        free(compiled->binary.data);
        compiled->binary = (clq_bytes){0};
    }
    free(key);
    return ok;
}
