#define A CODE
#define B CODE
#include "amd/sdot4.h"

#include "sums/by_dot4.h"
