/* Buffers that other libraries hold too: PyOpenCL under OpenCL, and any under the CUDA launcher.
 *
 * A shared buffer never enters the pool, so the driver frees it only after its last use. One
 * allocation has one clq_buffer, so that overlaps and conflicts are seen. */
#ifndef CLQ_RUNTIME_SHARING_H
#define CLQ_RUNTIME_SHARING_H

#include "runtime/buffer.h"

/* The context's own queue then follows all uses of the buffer so far. */
bool clq_buffer_share(clq_buffer *buffer, clq_status *status);

/* Gives the caller one reference. `memory` must be a buffer of this context that kernels and the
 * host can read and write. A sub-buffer gives its parent, and its place there in `offset`. */
clq_buffer *clq_buffer_adopt(clq_context *context, cl_mem memory, int64_t *offset,
                             clq_status *status);

/* The same for a CUDA address, whose owner must keep it until the context's work is over. */
clq_buffer *clq_buffer_at_address(clq_context *context, uint64_t address, bool read_only,
                                  int64_t *offset, clq_status *status);

/* Whether the context's handles carry their driver's function table, as any loader needs. */
bool clq_suits_any_loader(const clq_context *context);

/* Whether a loader has since taken up the driver, and can call only the objects made after that. */
bool clq_predates_loader(const clq_context *context);

#endif
