/* Mali's four-way dot product. b's layout is contiguous columns. */
#include "arch/arm/dot8.h"

#include "matmul/untiled.h"
