#define WORDS 8
#define CHAIN_VNNI
#include "chain/walk.h"
