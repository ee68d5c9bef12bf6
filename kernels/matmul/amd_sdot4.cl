/* The tiled product on AMD's four-way dot product. b's layout is contiguous columns. */
#include "arch/amd/sdot4.h"

#include "matmul/tiled.h"
