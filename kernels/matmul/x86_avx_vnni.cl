#define WORDS 8
#define HELD_VECTORS 2 /* 6 x 2 sums, 2 vectors of b and one of a fill the 16 registers */
#include "matmul/x86_vnni.h"
