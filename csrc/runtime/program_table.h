/* The programs that a context has built, by their file and options. */
#ifndef CLQ_RUNTIME_PROGRAM_TABLE_H
#define CLQ_RUNTIME_PROGRAM_TABLE_H

#include <stdatomic.h>

#include "base/system.h"
#include "base/text.h"
#include "runtime/launcher.h"

typedef struct clq_program {
    struct clq_program *next;
    const char *path;
    clq_text options;
    clq_kernel kernel;
    int largest_group; /* that the driver allows it */
} clq_program;

enum { CLQ_PROGRAM_BUCKETS = 256 };

typedef struct {
    clq_mutex lock;       /* guards the buckets */
    clq_mutex build_lock; /* one build at a time, without holding up look-ups */
    clq_program *buckets[CLQ_PROGRAM_BUCKETS];
    atomic_int count;
    char cache_folder[CLQ_MAX_PATH]; /* empty for none */
    int64_t cache_limit;             /* in bytes */
} clq_programs;

void clq_programs_init(clq_programs *programs, const char *cache_folder, int64_t cache_limit);
void clq_programs_release(clq_programs *programs, clq_link *link);

/* NULL if there is none. */
clq_program *clq_programs_find(clq_programs *programs, const char *path, const clq_text *options);
/* The table takes over the program. */
void clq_programs_add(clq_programs *programs, clq_program *program);

#endif
