/* The CUDA driver as a launcher, and what only it can do.
 *
 * It works in the device's primary context, which torch, CuPy and JAX use too. So its memory is
 * plain device addresses, its streams are theirs, and no switch of contexts comes between their
 * kernels and ours. It leaves a thread's current context as it found it, and its own allocations
 * and waits do not disturb another stream's capture of a graph. */
#ifndef CLQ_RUNTIME_CUDA_LAUNCHER_H
#define CLQ_RUNTIME_CUDA_LAUNCHER_H

#include "runtime/launcher.h"

extern const clq_launcher clq_cuda_launcher;

static inline clq_memory clq_memory_at(uint64_t address) {
    return (clq_memory)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): it is no host's
}

static inline clq_stream clq_stream_at(uint64_t handle) {
    return (clq_stream)(uintptr_t)handle; // NOLINT(performance-no-int-to-ptr)
}

/* The whole allocation that an address lies in, and the address's offset there. */
bool clq_cuda_allocation_of(clq_link *link, uint64_t address, clq_range *allocation,
                            clq_status *status);

/* A number for the graph that the stream is capturing, or 0 if there is none. */
bool clq_cuda_capture_of(clq_link *link, clq_stream stream, uint64_t *capture, clq_status *status);

#endif
