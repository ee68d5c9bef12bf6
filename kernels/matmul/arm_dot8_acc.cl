/* Mali's accumulating four-way dot product. b's layout is contiguous columns. */
#include "arch/arm/dot8_acc.h"

#include "matmul/untiled.h"
