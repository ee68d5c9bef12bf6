/* nvidia_ring.h with all of Hopper's shared memory, of which RESIDENT groups each take a share. */
#include "arch/nvidia/large_shared.h"

#define SHARED_SIZE (222 * 1024 / RESIDENT)
#define DECLARE_RING(address, size) \
    KEEP_GROUPS_RESIDENT(RESIDENT); \
    DECLARE_LARGE_SHARED(address, size)

#include "grouped/nvidia_ring.h"
