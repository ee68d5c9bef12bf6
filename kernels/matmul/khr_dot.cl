/* The tiled product on Khronos's four-way dot product. b's layout is contiguous columns. */
#include "arch/khr/dot.h"

#include "matmul/tiled.h"
