/* The conversion from float16. */
#pragma once
#include "common/types.h"

INLINE float8 vcvtph2ps(ushort8 halves) { return __builtin_ia32_vcvtph2ps256(as_short8(halves)); }
