/* Readies the PTX of NVIDIA's OpenCL compiler for the CUDA driver.
 *
 * OpenCL passes the facts of a launch in %envreg registers, which the CUDA driver does not set.
 * Launches have one dimension and no offset, so each fact is a constant or a register of CUDA's. */
#ifndef CLQ_RUNTIME_CUDA_PTX_H
#define CLQ_RUNTIME_CUDA_PTX_H

#include "base/status.h"
#include "runtime/disk_cache.h"

/* The caller frees the text. NULL if the binary is no PTX, or reads a fact that is not known. */
char *clq_ptx_for_cuda(const clq_bytes *binary, clq_status *status);

#endif
