/* The crew: threads that help their caller through a short job.
 *
 * Waking a thread takes tens of microseconds on a virtual machine. So helpers spin for a while
 * after each job, and the caller never waits for one that has not begun: it does that share itself.
 * There is one crew in a process, and only on 64-bit Linux. */
#ifndef CLQ_BASE_CREW_H
#define CLQ_BASE_CREW_H

#include <stdbool.h>
#include <stdint.h>

#if defined(__linux__) && defined(__LP64__)
#define CLQ_HAS_CREW 1
#else
#define CLQ_HAS_CREW 0
#endif

/* Sees to it that there are so many threads, counting a caller, if they can be had. */
void clq_crew_hire(int threads);

/* Whether this thread has as much stack left as a helper has. */
bool clq_crew_may_lead(void);

/* Calls work(argument, task) for each of the tasks, with floats rounded as in a new process. Tasks
 * begin in order, and as few as one may run at a time. */
typedef struct {
    void (*work)(const void *, int64_t);
    const void *argument;
    int64_t tasks;
    int threads; /* that it is worth waking, counting the caller */
} clq_crew_job;
void clq_crew_run(const clq_crew_job *job);

#endif
