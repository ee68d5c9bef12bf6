#define A CODE
#define B CODE
#include "arch/arm/dot8_acc.h"

#include "reduce/by_dot4.h"
