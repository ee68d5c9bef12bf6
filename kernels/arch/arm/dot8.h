/* common/dot4.h on cl_arm_integer_dot_product_int8, for operands of one sign. */
#pragma once
#include "common/emulation.h"
#include "common/same_sign.h"

#ifdef EMULATE
#define arm_dot(a, b) same_sign_dot(a, b, 0)
#else
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

INLINE int dot4(uint a, uint b, int sum) {
    return as_int(as_uint(sum) + as_uint(arm_dot(AS_CODES(a), AS_CODES(b))));
}
