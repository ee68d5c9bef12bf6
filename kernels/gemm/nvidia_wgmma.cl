/* float16 on Hopper's warpgroup tensor cores, which read b either way round. */
#include "matmul/nvidia/wgmma_product.h"
