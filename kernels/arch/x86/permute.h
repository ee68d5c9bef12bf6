/* A choice among 16 floats. PoCL's `shuffle` takes the lanes one by one. */
#pragma once
#include "common/types.h"

/* Only the low four bits of each place count. */
#define VPERMPS(values, places) __builtin_ia32_permvarsf512(values, as_int16(places))
