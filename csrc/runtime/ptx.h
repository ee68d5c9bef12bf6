/* Reaches Hopper's own instructions from NVIDIA's OpenCL compiler.
 *
 * That compiler targets sm_90 and so rejects what needs sm_90a. A kernel hides those instructions
 * in PTX comments that start with a marker. Its binary is PTX text: with the markers removed and
 * the target changed, the driver accepts it as a program binary. A second marker asks for a
 * directive, such as .minnctapersm, that OpenCL C has no way to write. */
#ifndef CLQ_RUNTIME_PTX_H
#define CLQ_RUNTIME_PTX_H

#include "base/status.h"
#include "runtime/disk_cache.h"

bool clq_ptx_needs_retargeting(const char *source);

/* Replaces the binary, whose last byte must be followed by a zero. */
bool clq_ptx_retarget(clq_bytes *binary, clq_status *status);

#endif
