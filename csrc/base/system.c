#define _DEFAULT_SOURCE /* for syscall */
#include "base/system.h"

#include <dirent.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <utime.h>

typedef struct {
    void (*work)(const void *, int);
    const void *argument;
    int part;
} task;

static void *run_task(void *pointer) {
    const task *own = pointer;
    own->work(own->argument, own->part);
    return NULL;
}

void clq_in_parallel(void (*work)(const void *, int), const void *argument, int parts) {
    task tasks[CLQ_MAX_PARTS];
    pthread_t threads[CLQ_MAX_PARTS];
    int started = 0;
    for (int part = parts - 1; part >= 0; part--) {
        tasks[part] = (task){work, argument, part};
        if (part > 0 && pthread_create(&threads[started], NULL, run_task, &tasks[part]) == 0) {
            started++;
        } else {
            work(argument, part);
        }
    }
    while (started > 0) pthread_join(threads[--started], NULL);
}

int clq_processor_count(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }

struct clq_errand {
    void (*work)(void *);
    void *argument;
    clq_mutex lock;
    pthread_cond_t ended;
    int holders; /* its thread and its starter */
};

static void *run_errand(void *pointer) {
    clq_errand *errand = pointer;
    errand->work(errand->argument);
    clq_errand_release(errand);
    return NULL;
}

clq_errand *clq_errand_start(void (*work)(void *), void *argument) {
    clq_errand *errand = malloc(sizeof *errand);
    if (!errand) return NULL;
    *errand = (clq_errand){work, argument, CLQ_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 2};
    pthread_t thread;
    if (pthread_create(&thread, NULL, run_errand, errand) != 0) {
        free(errand);
        return NULL;
    }
    pthread_detach(thread);
    return errand;
}

bool clq_errand_await(clq_errand *errand, int milliseconds) {
    struct timespec end;
    clock_gettime(CLOCK_REALTIME, &end);
    const long nanoseconds = end.tv_nsec + milliseconds * 1000000L;
    end = (struct timespec){end.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    clq_lock(&errand->lock);
    if (errand->holders > 1) pthread_cond_timedwait(&errand->ended, &errand->lock, &end);
    const bool over = errand->holders == 1;
    clq_unlock(&errand->lock);
    return over;
}

void clq_errand_release(clq_errand *errand) {
    clq_lock(&errand->lock);
    const bool last = --errand->holders == 0;
    pthread_cond_signal(&errand->ended);
    clq_unlock(&errand->lock);
    if (!last) return;
    pthread_cond_destroy(&errand->ended);
    clq_mutex_destroy(&errand->lock);
    free(errand);
}

void clq_sleep(int milliseconds) {
    nanosleep(&(struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000L}, NULL);
}

void *clq_library_open(const char *name) { return dlopen(name, RTLD_LAZY | RTLD_LOCAL); }

const char *clq_library_error(void) { return dlerror(); }

clq_function clq_library_function(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    clq_function function;
    memcpy((void *)&function, (const void *)&symbol, sizeof function);
    return function;
}

void clq_keeping_signal_handlers(void (*work)(void *), void *argument) {
    enum { STANDARD_SIGNALS = 32 };
    struct sigaction handlers[STANDARD_SIGNALS];
    bool saved[STANDARD_SIGNALS] = {false};
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        /* PoCL needs its SIGFPE handler: division by zero must not stop a kernel. */
        saved[number] = number != SIGFPE && sigaction(number, NULL, &handlers[number]) == 0;
    }
    work(argument);
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        if (saved[number]) sigaction(number, &handlers[number], NULL);
    }
}

static bool forked;
static void note_fork(void) { forked = true; }
void clq_watch_for_fork(void) { pthread_atfork(NULL, NULL, note_fork); }
bool clq_was_forked(void) { return forked; }

FILE *clq_create_unique_file(char *path) {
    const int descriptor = mkstemp(path);
    if (descriptor < 0) return NULL;
    FILE *file = fdopen(descriptor, "wb");
    if (!file) {
        close(descriptor);
        remove(path);
    }
    return file;
}

void clq_list_files(const char *folder, void (*visit)(const clq_file *, void *), void *argument) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    const int descriptor = dirfd(listing);
    for (const struct dirent *entry; descriptor >= 0 && (entry = readdir(listing)) != NULL;) {
        struct stat file;
        if (fstatat(descriptor, entry->d_name, &file, 0) == 0 && S_ISREG(file.st_mode)) {
            visit(&(clq_file){entry->d_name, file.st_size, file.st_mtime}, argument);
        }
    }
    closedir(listing);
}

void clq_touch_file(const char *path) { utime(path, NULL); }

#ifdef __x86_64__
#include <cpuid.h>

const char *clq_cpu_architecture(void) { return "x86_64"; }
bool clq_cpu_has_avx2(void) { return __builtin_cpu_supports("avx2"); }
bool clq_cpu_has_avx512(void) { return __builtin_cpu_supports("avx512bw"); }
bool clq_cpu_has_avx_vnni(void) {
    enum { AVX_VNNI = 1 << 4 }; /* which older compilers have no name for */
    unsigned eax, ebx, ecx, edx;
    return clq_cpu_has_avx2() && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) &&
           (eax & AVX_VNNI);
}
bool clq_cpu_has_avx512_vnni(void) {
    return clq_cpu_has_avx512() && __builtin_cpu_supports("avx512vnni");
}
#else
#ifdef __aarch64__
const char *clq_cpu_architecture(void) { return "aarch64"; }
#else
const char *clq_cpu_architecture(void) { return "generic"; }
#endif
bool clq_cpu_has_avx2(void) { return false; }
bool clq_cpu_has_avx512(void) { return false; }
bool clq_cpu_has_avx_vnni(void) { return false; }
bool clq_cpu_has_avx512_vnni(void) { return false; }
#endif

#if defined(__x86_64__) && defined(__linux__)
#include <sys/syscall.h>

bool clq_cpu_enable_amx(void) {
    enum { AMX_INT8 = 1 << 25, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (edx & AMX_INT8) &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#else
bool clq_cpu_enable_amx(void) { return false; }
#endif

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

bool clq_cpu_has_sdot(void) { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#else
bool clq_cpu_has_sdot(void) { return false; }
#endif
