/* accumulator/saturating_pairs.cl with the very instructions that it imitates, for uint8 times
 * int8. */
#define SATURATES_PAIRS
#define WORDS 8
#define HELD_VECTORS 2
#include "matmul/x86_vnni.h"
