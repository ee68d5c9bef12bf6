/* Programmatic dependent launch. The CUDA launcher lets a kernel that waits here start before the
 * one ahead of it has ended. These do nothing under OpenCL, and are empty before Hopper. */
#pragma once
#include "common/types.h"

#ifdef ON_HOPPER
/* Until this returns, a kernel must write no global memory, and read none that a kernel writes. */
INLINE void griddepcontrol_wait(void) { __asm__ volatile("griddepcontrol.wait;" ::: "memory"); }

/* The next kernel may start once every group of this one has said so, or has ended. */
INLINE void griddepcontrol_launch_dependents(void) {
    __asm__ volatile("griddepcontrol.launch_dependents;");
}
#else
INLINE void griddepcontrol_wait(void) {}
INLINE void griddepcontrol_launch_dependents(void) {}
#endif
