#define A CODE
#define B CODE
#include "arch/khr/dot.h"

#include "reduce/by_dot4.h"
