/* What the instruction sets of CPUs share, under PoCL. */
#pragma once

/* PoCL 5 and 6 crash on inline assembly in a kernel's own body, and they inline any function that
 * passes vectors wider than the processor's. So assembly goes in functions of this kind, with no
 * such vectors. */
#define HOLDS_ASSEMBLY static __attribute__((noinline))

/* The address may be any at all. Other compilers than PoCL's refuse to cast it so. */
#if defined(EMULATE) || !defined(POCL_DEVICE_ADDRESS_BITS)
#define PREFETCH_TO_L2(address)
#else
#define PREFETCH_TO_L2(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#endif

/* For work-groups that wait for one another. OpenCL 1.2 has no fence between them, so PoCL's
 * compiler is asked for one. SPIN_PAUSE takes some tens of nanoseconds. */
#ifdef POCL_DEVICE_ADDRESS_BITS
#define FENCE_ACROSS_GROUPS() __c11_atomic_thread_fence(__ATOMIC_ACQ_REL)
#else
#define FENCE_ACROSS_GROUPS() mem_fence(CLK_GLOBAL_MEM_FENCE)
#endif

#if defined(__x86_64__)
#define SPIN_PAUSE() __builtin_ia32_pause()
#elif defined(__aarch64__)
#define SPIN_PAUSE() __builtin_arm_isb(15)
#else
#define SPIN_PAUSE()
#endif
