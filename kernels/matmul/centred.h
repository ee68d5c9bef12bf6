/* Codes of either sign, read as bytes, less their zero points. Flipping the top bit of an int8 adds
 * 128, which cancels between a code and its zero point. `flip` is 0x80 for int8 and 0 for uint8. */
#pragma once
#include "common/vectors.h"

#define ZERO_POINTS PARAMETER(a_zero), PARAMETER(b_zero), int2 flips

INLINE intv flipped(VECTOR(uchar) codes, int flip) { return CONVERT(int)(codes) ^ flip; }
