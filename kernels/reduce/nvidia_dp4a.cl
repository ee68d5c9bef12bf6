#define A CODE
#define B dtype_uint8
#include "arch/nvidia/dp4a.h"

#include "reduce/by_dot4.h"
