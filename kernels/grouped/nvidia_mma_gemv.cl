/* nvidia_gemv.h from sm_80 on, within the shared memory that OpenCL gives a group. */
#undef ON_HOPPER
#define DECLARE_HELD(address) DECLARE_SHARED(address, 47 * 1024)

#include "grouped/nvidia_gemv.h"
