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

/* In this order, the next kernel starts only once all that came before this one have ended. So it
 * need wait only for what this one reads and writes. */
INLINE void griddepcontrol_wait_and_launch(void) {
    griddepcontrol_wait();
    griddepcontrol_launch_dependents();
}
