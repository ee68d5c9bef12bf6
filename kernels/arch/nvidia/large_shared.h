/* The way to Hopper's own PTX, and to all of its shared memory. */
#pragma once
#include "arch/nvidia/ptx.h"

/* Hides one line of PTX from the OpenCL compiler. csrc/runtime/ptx.h brings it back. */
#define SM_90A "//sm_90a "

/* Far more than OpenCL's 48 KB. Sets `address` to the first byte. */
#define DECLARE_LARGE_SHARED(address, size) \
    __asm__ volatile(SM_90A "{ .shared .align 1024 .b8 tiles[%1]; mov.u32 %0, tiles; }" \
                     : "=r"(address) \
                     : "n"((int)(size)))

/* Holds the registers to where this many groups fit a multiprocessor. */
#define KEEP_GROUPS_RESIDENT(groups) __asm__ volatile("//directive .minnctapersm " TEXT(groups))
