/* Floats on Hopper's warpgroup tensor cores, which read a 16-bit b either way round. */
#include "matmul/nvidia/wgmma_product.h"
