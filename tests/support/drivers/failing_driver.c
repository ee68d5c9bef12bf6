/* PoCL and the C library, with faults on demand. It is both preloaded and named as the driver, and
 * tests/support/failures.py sets and reads its variables.
 *
 * It counts the OpenCL calls that the core makes, or else its allocations, and fails those from
 * `first_failure` to `last_failure`. It also counts what the core has yet to give back. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "runtime/opencl.h"

size_t watched[2]; /* the core's addresses */
long fails_allocations, first_failure, last_failure, error_code;
long longest_launch; /* the work items beyond which there is no memory for a launch, if not 0 */
long wait_error;     /* if not 0, what every wait returns at once, while the work runs on */
long event_state;    /* if not 0, the state of every event */
long gate;           /* if not 0, an event that each launch waits for */
_Atomic long calls, live_objects, live_blocks;
const char *failed; /* the name of the first call that did */

static bool is_to_fail(const char *name, bool is_allocation) {
    if (is_allocation != fails_allocations) return false;
    const long call = ++calls;
    if (call == first_failure) failed = name;
    return first_failure <= call && call <= last_failure;
}

/* Allocations. AddressSanitizer has its own, if it is loaded. */

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);
__attribute__((weak)) void *__interceptor_malloc(size_t), *__interceptor_calloc(size_t, size_t),
    *__interceptor_realloc(void *, size_t), __interceptor_free(void *);
#define REAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)

enum { BUCKETS = 1 << 14, DEPTH = 16 };
static _Atomic(void *) blocks[BUCKETS][DEPTH];

static bool swap_block(void *block, void *from, void *to) {
    for (int i = 0; block && i < DEPTH; i++) {
        _Atomic(void *) *place = &blocks[(size_t)block * 0x9e3779b97f4a7c15 >> 50][i];
        void *expected = from;
        if (*place == from && __atomic_compare_exchange_n(place, &expected, to, false, 5, 5))
            return true;
    }
    return false;
}

static void *noted(void *block) {
    live_blocks += swap_block(block, NULL, block);
    return block;
}

static void forget(void *block) { live_blocks -= swap_block(block, block, NULL); }

#define FROM_CORE ((size_t)__builtin_return_address(0) - watched[0] < watched[1] - watched[0])

void *malloc(size_t size) {
    if (!FROM_CORE) return REAL(malloc)(size);
    return is_to_fail("malloc", true) ? NULL : noted(REAL(malloc)(size));
}

void *calloc(size_t count, size_t size) {
    if (!FROM_CORE) return REAL(calloc)(count, size);
    return is_to_fail("calloc", true) ? NULL : noted(REAL(calloc)(count, size));
}

void *realloc(void *old, size_t size) {
    if (!FROM_CORE) return REAL(realloc)(old, size);
    if (is_to_fail("realloc", true)) return NULL;
    forget(old);
    return noted(REAL(realloc)(old, size));
}

void free(void *block) {
    forget(block);
    REAL(free)(block);
}

/* OpenCL. All its arguments and results fit a word, so one signature serves every function. */

typedef uintptr_t word;
#define WORDS word a, word b, word c, word d, word e, word f, word g, word h, word i, word j
typedef word (*function)(WORDS);

enum { SLOTS = 136 };
static function honest[SLOTS], failing[SLOTS];

static bool starts(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static int count_parameters(const char *list) {
    int count = 1;
    for (int depth = 0; *list; list++) {
        depth += (*list == '(') - (*list == ')');
        count += *list == ',' && depth == 1;
    }
    return count;
}

static word forward(int slot, const char *result, const char *name, const char *parameters,
                    word *x) {
    const bool is_wait = starts(name, "Finish") || starts(name, "WaitFor") ||
                         (starts(name, "EnqueueRead") && (cl_uint)x[2]);
    if (is_wait && wait_error) return (word)wait_error;
    if (gate && starts(name, "EnqueueNDRange")) x[6] = 1, x[7] = (word)&gate;
    const bool gives_code = strcmp(result, "cl_int") == 0;
    const word *last = &x[count_parameters(parameters) - 1];
    const bool is_too_long = longest_launch && starts(name, "EnqueueNDRange") &&
                             *(const size_t *)x[4] > (size_t)longest_launch;
    /* Nothing can be done if a release fails, or every unmapping does. These take effect. */
    const bool takes_effect =
        starts(name, "Release") || (starts(name, "EnqueueUnmap") && last_failure > first_failure);
    bool fails = is_to_fail(name, false) || is_too_long;
    /* Two in a row would lose the context, which is what `wait_error` is for. */
    static _Thread_local bool finish_failed;
    if (starts(name, "Finish")) fails = finish_failed = fails && !finish_failed;
    if (fails && !takes_effect) {
        if (!gives_code) *(cl_int *)*last = (cl_int)error_code;
        return gives_code ? (word)error_code : 0;
    }
    const word answer = honest[slot](x[0], x[1], x[2], x[3], x[4], x[5], x[6], x[7], x[8], x[9]);
    if (gives_code ? (cl_int)answer != 0 : !answer) return answer;
    if (event_state && starts(name, "GetEventInfo")) *(cl_int *)x[3] = (cl_int)event_state;
    live_objects += !gives_code + starts(name, "Retain");
    live_objects -= starts(name, "Release") + starts(name, "EnqueueUnmap");
    live_objects += starts(name, "Enqueue") && last[gives_code ? 0 : -1]; /* an event */
    return fails && !starts(name, "EnqueueUnmap") ? (word)error_code : answer;
}

#define DEFINE(slot, result, name, parameters) \
    static word name(WORDS) { \
        return forward(slot, #result, #name, #parameters, (word[]){a, b, c, d, e, f, g, h, i, j}); \
    }
CLQ_OPENCL_FUNCTIONS(DEFINE)

static cl_int list_platforms(cl_uint room, function ***platforms, cl_uint *count) {
    void *pocl = dlopen("libpocl.so.2", RTLD_LAZY);
    void *(*find)(const char *) = dlsym(pocl, "clGetExtensionFunctionAddress");
    cl_int (*list)(cl_uint, function ***, cl_uint *) = find("clIcdGetPlatformIDsKHR");
    const cl_int code = list(room, platforms, count);
    if (code != 0) return code;
    memcpy(honest, *platforms[0], sizeof honest);
    memcpy(failing, honest, sizeof honest);
#define REPLACE(slot, result, name, parameters) failing[slot] = name;
    CLQ_OPENCL_FUNCTIONS(REPLACE)
    *platforms[0] = failing;
    return 0;
}

void *clGetExtensionFunctionAddress(const char *name) {
    return strcmp(name, "clIcdGetPlatformIDsKHR") == 0 ? list_platforms : NULL;
}
