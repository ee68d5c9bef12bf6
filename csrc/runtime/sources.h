/* The kernel files, with their includes written in. setup.py generates the table. */
#ifndef CLQ_RUNTIME_SOURCES_H
#define CLQ_RUNTIME_SOURCES_H

typedef struct {
    const char *path; /* under kernels/ */
    const char *text;
} clq_source;

/* Ends with a NULL path. */
extern const clq_source clq_sources[];

#endif
