/* nvidia_ring.h from sm_80 on, within the shared memory that OpenCL gives a group. */
#undef ON_HOPPER
#define SHARED_SIZE (47 * 1024)
#define DECLARE_RING DECLARE_SHARED

#include "grouped/nvidia_ring.h"
