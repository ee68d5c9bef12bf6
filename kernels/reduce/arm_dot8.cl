#define A CODE
#define B CODE
#include "arch/arm/dot8.h"

#include "reduce/by_dot4.h"
