/* What went wrong, written where the fault is found. Depends on nothing.
 *
 * A function that can fail returns false or NULL and fills in the status it was given. */
#ifndef CLQ_BASE_STATUS_H
#define CLQ_BASE_STATUS_H

#include <stdbool.h>

#define CLQ_PRINTF(format_at) __attribute__((format(printf, (format_at), (format_at) + 1)))

typedef enum {
    CLQ_OK,
    CLQ_TYPE_ERROR,
    CLQ_VALUE_ERROR,
    CLQ_OVERFLOW_ERROR,
    CLQ_MEMORY_ERROR,
    CLQ_DEVICE_ERROR,
    CLQ_BUILD_ERROR,
    CLQ_INTERRUPTED,
} clq_code;

typedef struct {
    clq_code code;
    bool lacks_room;    /* the memory that ran out was a device's, so a smaller request may do */
    bool strands_work;  /* which cannot be waited for; clq_status_clear leaves this set */
    bool refuses_group; /* the driver does not allow a kernel such large work-groups */
    char message[1024];
    char warning[512];        /* for the user, even if the call succeeds */
    char *log;                /* a compiler's log; owned, freed by clq_status_clear */
    bool (*interrupts)(void); /* whether the user wants the call ended; may be NULL */
} clq_status;

void clq_status_set(clq_status *status, clq_code code, const char *format, ...) CLQ_PRINTF(3);
void clq_status_clear(clq_status *status);

/* A macro, so that compilers and analysers see that it is always false. */
#define clq_fail(...) (clq_status_set(__VA_ARGS__), false)
#define clq_out_of_memory(status) clq_fail(status, CLQ_MEMORY_ERROR, "out of host memory")

/* Whether a device may go on using the host memory of the call that failed. */
static inline bool clq_work_goes_on(const clq_status *status) {
    return status->code == CLQ_INTERRUPTED || status->strands_work;
}

/* Call it with no lock held. */
static inline bool clq_may_go_on(clq_status *status) {
    return !status->interrupts || !status->interrupts() ||
           clq_fail(status, CLQ_INTERRUPTED, "interrupted");
}

#endif
