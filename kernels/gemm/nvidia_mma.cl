/* Floats on tensor cores from Ampere on. b's columns are contiguous. */
#include "matmul/nvidia/mma_product.h"
