/* Tensor cores from Ampere on. b's layout is contiguous columns. */
#include "nvidia/mma_product.h"
