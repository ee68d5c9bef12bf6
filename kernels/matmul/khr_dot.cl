/* The tiled product on Khronos's four-way dot product. b's layout is contiguous columns. */
#include "khr/dot.h"

#include "matmul/tiled.h"
