#define WORDS 4
#define CHAIN_SDOT
#include "chain/walk.h"
