/* The tiled product on NVIDIA's four-way dot product. b's layout is contiguous columns. */
#include "arch/nvidia/dp4a.h"

#include "matmul/tiled.h"
