/* Copies between strided host tensors and consecutive bytes of a buffer.
 *
 * A device with its own memory is fed through a ring of pinned blocks, several times faster than
 * from pageable memory: the host fills or empties one block while the device works on another. */
#ifndef CLQ_RUNTIME_TRANSFER_H
#define CLQ_RUNTIME_TRANSFER_H

#include "runtime/buffer.h"

/* `device` is dense and has the host tensor's count and type. The host's memory is free to change
 * when either call returns. */
bool clq_upload(const clq_tensor *host, const clq_tensor *device, clq_status *status);
bool clq_download(const clq_tensor *device, const clq_tensor *host, clq_status *status);

/* Waits for the queue's work so far, and tells whether the buffer's first int32 is not 0. */
bool clq_read_flag(clq_queue *queue, const clq_buffer *flag, bool *raised, clq_status *status);

/* Waits until what kernels wrote to a borrowed buffer is in the host's memory. */
bool clq_return_borrowed(clq_buffer *buffer, clq_status *status);

#endif
