#define A CODE
#define B CODE
#include "arm/dot8.h"

#include "sums/by_dot4.h"
