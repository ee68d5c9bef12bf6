/* Mali's four-way dot product. b's layout is contiguous columns. */
#include "arm/dot8.h"

#include "matmul/untiled.h"
