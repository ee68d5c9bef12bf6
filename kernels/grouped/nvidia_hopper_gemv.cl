/* nvidia_gemv.h on Hopper. A group takes over half of the shared memory, since dependent launch
 * would otherwise give some multiprocessors two groups and others none. */
#include "arch/nvidia/large_shared.h"

#define DECLARE_HELD(address) \
    KEEP_GROUPS_RESIDENT(1); \
    DECLARE_LARGE_SHARED(address, 120 * 1024)

#include "grouped/nvidia_gemv.h"
