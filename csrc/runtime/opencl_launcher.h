/* The launcher that every device has, and what only it can do. */
#ifndef CLQ_RUNTIME_OPENCL_LAUNCHER_H
#define CLQ_RUNTIME_OPENCL_LAUNCHER_H

#include "runtime/launcher.h"

extern const clq_launcher clq_opencl_launcher;

/* Gives any link its OpenCL context unless it has one, and takes that back. */
bool clq_opencl_open(clq_link *link, clq_status *status);
void clq_opencl_close(clq_link *link);

/* Mapped memory is the host's to use once the stream's work so far is over, which `waits` for it.
 * Unmapping is only enqueued. CLQ_GATHER maps it to be written. */
char *clq_opencl_map(const clq_link *link, clq_stream stream, clq_direction direction,
                     clq_range range, bool waits, clq_status *status);
bool clq_opencl_unmap(const clq_link *link, clq_stream stream, clq_memory memory, char *host,
                      clq_status *status);

#endif
