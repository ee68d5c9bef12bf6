#define A CODE
#define B CODE
#include "arch/amd/sdot4.h"

#include "reduce/by_dot4.h"
