/* A choice among 16 floats. PoCL's `shuffle` takes the lanes one by one. */
#pragma once
#include "common/types.h"

/* Only the low four bits of each place count. */
#if defined(__AVX512F__)
#define VPERMPS(values, places) __builtin_ia32_permvarsf512(values, as_int16(places))
#elif defined(__AVX2__)
INLINE float8 one_of_sixteen(float16 values, uint8 places) {
    return __builtin_ia32_blendvps256(__builtin_ia32_permvarsf256(values.lo, as_int8(places)),
                                      __builtin_ia32_permvarsf256(values.hi, as_int8(places)),
                                      as_float8(places << 28));
}
#define VPERMPS(values, places) \
    (float16)(one_of_sixteen(values, (places).lo), one_of_sixteen(values, (places).hi))
#endif
