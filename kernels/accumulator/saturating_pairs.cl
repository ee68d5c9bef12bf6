/* The sums of x86 without VNNI, on any device: each neighbouring pair of products saturates at 16
 * bits. b's layout is contiguous columns. */
#define SATURATES_PAIRS
#include "common/dot4.h"

#include "matmul/untiled.h"
