#define WORDS 4
#include "chain/walk.h"
