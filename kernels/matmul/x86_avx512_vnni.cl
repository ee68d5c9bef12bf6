#define WORDS 16
#define HELD_VECTORS 4 /* 6 x 4 sums, 4 vectors of b and one of a fill the 32 registers */
#include "matmul/x86_vnni.h"
