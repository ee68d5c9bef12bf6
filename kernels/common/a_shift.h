/* The host's A_SHIFT moves a's codes to the other sign, and the epilogue makes up for it. */
#pragma once
#include "common/types.h"

#if A_SHIFT
#define SHIFTED_A_IS_SIGNED (!IS_SIGNED(A))
INLINE uint4 shifted(uint4 a) { return a ^ 0x80808080u; }
#else
#define SHIFTED_A_IS_SIGNED IS_SIGNED(A)
INLINE uint4 shifted(uint4 a) { return a; }
#endif
