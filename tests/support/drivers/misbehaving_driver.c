/* PoCL, with the fault that the variable FAULT names. If FAULT_IN is set, only programs whose source
 * holds that text are affected.
 *
 *   flip      a bit flips in the first byte that a kernel changes
 *   overrun   the byte after the last one that a kernel changes is changed too
 *   idle      kernels do nothing
 *   build     programs do not compile
 *   entry     a kernel that is called directly does nothing
 *   flush     programs are built to flush subnormals
 *   crash     a launch raises SIGSEGV
 *   hang      a launch never returns. It first makes the file FAULT_MARK, if that is set
 *   load      listing the platforms raises SIGSEGV
 *   empty     there is no platform */
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_icd.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum { MOST_BUFFERS = 256 };

static cl_icd_dispatch honest, misbehaving;
static struct {
    cl_mem memory;
    size_t size;
} buffers[MOST_BUFFERS];

static bool fault_is(const char *name) { return getenv("FAULT") && !strcmp(getenv("FAULT"), name); }

static bool is_chosen(const char *source) {
    return !getenv("FAULT_IN") || strstr(source, getenv("FAULT_IN"));
}

static void crash(void) {
    fputs("the driver's last words\n", stderr);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
}

static void hang(void) {
    if (getenv("FAULT_MARK")) fclose(fopen(getenv("FAULT_MARK"), "w"));
    for (;;) pause();
}

static cl_program create_program(cl_context context, cl_uint count, const char **sources,
                                 const size_t *lengths, cl_int *code) {
    const char *broken = "#error this compiler is young\n";
    if (fault_is("build") && is_chosen(sources[0])) sources = &broken;
    char *call = fault_is("entry") ? strstr(sources[0], "body(group, groups,") : NULL;
    char *spoiled = call ? strdup(sources[0]) : NULL;
    if (spoiled) memcpy(spoiled + (call - sources[0]), "return 0; //", 12);
    cl_program program = honest.clCreateProgramWithSource(
        context, count, spoiled ? (const char **)&spoiled : sources, lengths, code);
    free(spoiled);
    return program;
}

static cl_int build(cl_program program, cl_uint count, const cl_device_id *devices,
                    const char *options, void (*notify)(cl_program, void *), void *data) {
    char all[8192];
    snprintf(all, sizeof all, "%s%s", options, fault_is("flush") ? " -cl-denorms-are-zero" : "");
    return honest.clBuildProgram(program, count, devices, all, notify, data);
}

static cl_mem create_buffer(cl_context context, cl_mem_flags flags, size_t size, void *host,
                            cl_int *code) {
    cl_mem memory = honest.clCreateBuffer(context, flags, size, host, code);
    int free_place = 0;
    while (free_place < MOST_BUFFERS - 1 && buffers[free_place].memory) free_place++;
    buffers[free_place].memory = memory;
    buffers[free_place].size = size;
    return memory;
}

static cl_int release_buffer(cl_mem memory) {
    for (int i = 0; i < MOST_BUFFERS; i++) {
        if (buffers[i].memory == memory) buffers[i].memory = NULL;
    }
    return honest.clReleaseMemObject(memory);
}

static unsigned char *contents(cl_command_queue queue, int i) {
    unsigned char *bytes = malloc(buffers[i].size);
    honest.clEnqueueReadBuffer(queue, buffers[i].memory, CL_TRUE, 0, buffers[i].size, bytes, 0,
                               NULL, NULL);
    return bytes;
}

static void spoil(cl_command_queue queue, int i, const unsigned char *before) {
    unsigned char *after = contents(queue, i);
    size_t first = 0, end = buffers[i].size;
    while (first < end && before[first] == after[first]) first++;
    while (end > first && before[end - 1] == after[end - 1]) end--;
    const size_t at = fault_is("flip") ? first : end;
    if (first < end && at < buffers[i].size) {
        after[at] ^= 1;
        honest.clEnqueueWriteBuffer(queue, buffers[i].memory, CL_TRUE, at, 1, after + at, 0, NULL,
                                    NULL);
    }
    free(after);
}

static bool is_affected(cl_kernel kernel) {
    static char source[1 << 20];
    cl_program program;
    honest.clGetKernelInfo(kernel, CL_KERNEL_PROGRAM, sizeof program, &program, NULL);
    honest.clGetProgramInfo(program, CL_PROGRAM_SOURCE, sizeof source, source, NULL);
    return is_chosen(source);
}

static cl_int launch(cl_command_queue queue, cl_kernel kernel, cl_uint axes, const size_t *offset,
                     const size_t *global, const size_t *local, cl_uint waits,
                     const cl_event *events, cl_event *event) {
    const bool affected = is_affected(kernel);
    if (affected && fault_is("crash")) crash();
    if (affected && fault_is("hang")) hang();
    if (affected && fault_is("idle"))
        return honest.clEnqueueMarkerWithWaitList(queue, waits, events, event);
    const bool spoils = affected && (fault_is("flip") || fault_is("overrun"));
    unsigned char *before[MOST_BUFFERS] = {NULL};
    for (int i = 0; spoils && i < MOST_BUFFERS; i++) {
        if (buffers[i].memory) before[i] = contents(queue, i);
    }
    const cl_int code = honest.clEnqueueNDRangeKernel(queue, kernel, axes, offset, global, local,
                                                      waits, events, event);
    for (int i = 0; i < MOST_BUFFERS; i++) {
        if (before[i]) spoil(queue, i, before[i]);
        free(before[i]);
    }
    return code;
}

static cl_int list_platforms(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    if (fault_is("load")) crash();
    if (fault_is("empty")) return CL_PLATFORM_NOT_FOUND_KHR;
    void *pocl = dlopen("libpocl.so.2", RTLD_LAZY);
    void *(*find)(const char *) = dlsym(pocl, "clGetExtensionFunctionAddress");
    const cl_int code =
        ((clIcdGetPlatformIDsKHR_fn)find("clIcdGetPlatformIDsKHR"))(room, platforms, count);
    if (code != CL_SUCCESS) return code;
    honest = misbehaving = **(cl_icd_dispatch **)platforms[0];
    misbehaving.clCreateProgramWithSource = create_program;
    misbehaving.clBuildProgram = build;
    misbehaving.clCreateBuffer = create_buffer;
    misbehaving.clReleaseMemObject = release_buffer;
    misbehaving.clEnqueueNDRangeKernel = launch;
    *(cl_icd_dispatch **)platforms[0] = &misbehaving;
    return CL_SUCCESS;
}

void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? list_platforms : NULL;
}
