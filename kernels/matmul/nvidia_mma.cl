/* Tensor cores from Ampere on. b's layout is contiguous columns. */
#include "matmul/nvidia/mma_product.h"
