/* Hopper's warpgroup tensor cores. b's layout is contiguous columns. */
#define B_BY_ROWS 0
#include "matmul/nvidia/wgmma_product.h"
