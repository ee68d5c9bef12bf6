/* Prefetches and streaming stores. A streaming store goes past the caches, so it need not read the
 * line that it overwrites. */
#pragma once

/* Into L1. The address may be any at all. */
#define PREFETCHT0(address) __builtin_prefetch((const void *)(address), 0, 3)

/* A streaming store, to a place that is aligned to the value's size. */
#define MOVNTPS(at, value) __builtin_nontemporal_store(value, at)

/* Streaming stores are not ordered with other stores without it. */
#define SFENCE() __builtin_ia32_sfence()
