/* Threads. MinGW-w64 has POSIX's too. */
#include "base/system.h"

#include <stdlib.h>
#include <time.h>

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

int64_t clq_usual_stack_size(void) {
    pthread_attr_t attributes;
    size_t size = 0;
    if (pthread_attr_init(&attributes) != 0) return 0;
    pthread_attr_getstacksize(&attributes, &size);
    pthread_attr_destroy(&attributes);
    return (int64_t)size;
}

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
