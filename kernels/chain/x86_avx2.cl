#define WORDS 8
#define CHAIN_PAIRS
#include "chain/walk.h"
