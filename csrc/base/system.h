/* Everything that the core asks of the operating system and the processor. What differs between
 * systems is in system_posix.c, system_linux.c and system_windows.c. */
#ifndef CLQ_BASE_SYSTEM_H
#define CLQ_BASE_SYSTEM_H

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

typedef pthread_mutex_t clq_mutex;
#define CLQ_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
static inline void clq_mutex_init(clq_mutex *mutex) { pthread_mutex_init(mutex, NULL); }
static inline void clq_mutex_destroy(clq_mutex *mutex) { pthread_mutex_destroy(mutex); }
static inline void clq_lock(clq_mutex *mutex) { pthread_mutex_lock(mutex); }
static inline void clq_unlock(clq_mutex *mutex) { pthread_mutex_unlock(mutex); }

/* Calls work(argument, part) for each part, on threads of their own where they can be had. */
enum { CLQ_MAX_PARTS = 8 };
void clq_in_parallel(void (*work)(const void *, int), const void *argument, int parts);
int clq_processor_count(void);
int64_t clq_usual_stack_size(void); /* of a new thread; 0 if that is not known */

/* Work on a thread of its own, which goes on if the errand is released first. */
typedef struct clq_errand clq_errand;
clq_errand *clq_errand_start(void (*work)(void *), void *argument); /* NULL if it cannot be */
bool clq_errand_await(clq_errand *errand, int milliseconds);        /* whether it is over */
void clq_errand_release(clq_errand *errand);
void clq_sleep(int milliseconds);

/* Libraries stay loaded for good: drivers do not survive unloading. */
typedef void (*clq_function)(void);
void *clq_library_open(const char *name);
const char *clq_library_error(void); /* why this thread could not open one */
clq_function clq_library_function(void *library, const char *name);

/* A hold on the library in which this address lies. NULL if there is none. */
void *clq_library_holding(uint64_t address);
void clq_library_release(void *library);

/* Memory that is aligned for any vector, in huge pages if it is large and they can be had. It goes
 * back to free(). */
void *clq_allocate_pages(size_t size);

/* Runs `work`, then puts back the signal handlers that it replaced. */
void clq_keeping_signal_handlers(void (*work)(void *), void *argument);

/* After clq_watch_for_fork, a child of this process sees clq_was_forked() as true. */
void clq_watch_for_fork(void);
bool clq_was_forked(void);

/* Paths are as os.fsencode gives them, which on Windows is UTF-8. */
enum { CLQ_MAX_PATH = 4096 };
FILE *clq_open_file(const char *path, const char *mode);
bool clq_replace_file(const char *from, const char *to);
void clq_remove_file(const char *path);

/* Creates a new file, replacing the "XXXXXX" that ends `path`. NULL on failure. */
FILE *clq_create_unique_file(char *path);

/* A plain file. Its time is that of its last change or touch, in seconds. */
typedef struct {
    const char *name;
    int64_t size, time;
} clq_file;
void clq_list_files(const char *folder, void (*visit)(const clq_file *, void *), void *argument);
void clq_touch_file(const char *path);
/* Creates the file, and waits at most so long to have it alone. Gives -1 if there is nothing to
 * release, as on any system but Linux. Releasing removes the file. */
int clq_claim_file(const char *path, int milliseconds);
void clq_release_file(int claim, const char *path);

const char *clq_cpu_architecture(void);
bool clq_cpu_has_avx2(void);
bool clq_cpu_has_avx512(void);
bool clq_cpu_has_avx_vnni(void);
bool clq_cpu_has_avx512_vnni(void);
bool clq_cpu_has_sdot(void);
/* Linux lets a process use AMX only after it has asked. False if there is none to be had. */
bool clq_cpu_enable_amx(void);

#endif
