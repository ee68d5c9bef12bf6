#define A CODE
#define B CODE
#include "khr/dot.h"

#include "sums/by_dot4.h"
