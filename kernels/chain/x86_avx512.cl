#define WORDS 16
#define CHAIN_PAIRS
#include "chain/walk.h"
