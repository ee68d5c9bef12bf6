/* What the instruction sets of CPUs share, under PoCL. */
#pragma once

/* PoCL 5 and 6 crash on inline assembly in a kernel's own body, and they inline any function that
 * passes vectors wider than the processor's. So assembly goes in functions of this kind, with no
 * such vectors. */
#define HOLDS_ASSEMBLY static __attribute__((noinline))

/* The address may be any at all. */
#ifdef EMULATE
#define PREFETCH_TO_L2(address)
#else
#define PREFETCH_TO_L2(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#endif
