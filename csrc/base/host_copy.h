/* Moves the elements of a strided host tensor, in C order, to and from consecutive bytes in the
 * machine's byte order. A range can be moved at a time, so that a transfer can go through small
 * buffers. */
#ifndef CLQ_BASE_HOST_COPY_H
#define CLQ_BASE_HOST_COPY_H

#include "base/tensor.h"

typedef enum { CLQ_GATHER, CLQ_SCATTER } clq_direction;

void clq_host_copy(clq_direction direction, const clq_tensor *tensor, int64_t first, int64_t count,
                   char *consecutive);

#endif
