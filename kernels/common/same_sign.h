/* For instructions whose operands must have one sign. It is b's, and a is `shifted` to it. */
#pragma once
#include "common/a_shift.h"

#if SHIFTED_A_IS_SIGNED != IS_SIGNED(B)
#error "this instruction cannot mix signs"
#endif

#if IS_SIGNED(B)
#define AS_CODES as_char4
#define AS_SUM as_int
#else
#define AS_CODES as_uchar4
#define AS_SUM as_uint
#endif
