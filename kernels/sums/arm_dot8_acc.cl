#define A CODE
#define B CODE
#include "arm/dot8_acc.h"

#include "sums/by_dot4.h"
