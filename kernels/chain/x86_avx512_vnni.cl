#define WORDS 16
#define CHAIN_VNNI
#include "chain/walk.h"
