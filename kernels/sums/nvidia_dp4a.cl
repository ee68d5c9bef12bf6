#define A CODE
#define B dtype_uint8
#include "nvidia/dp4a.h"

#include "sums/by_dot4.h"
