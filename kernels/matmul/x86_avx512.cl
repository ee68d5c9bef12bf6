#define WORDS 16
#include "matmul/x86_pairs.h"
