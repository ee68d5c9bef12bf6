#define WORDS 8
#include "matmul/x86_pairs.h"
