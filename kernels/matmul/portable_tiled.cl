/* OpenCL C 1.2, tiled for GPUs. b's layout is contiguous columns. */
#include "common/dot4.h"

#include "matmul/tiled.h"
