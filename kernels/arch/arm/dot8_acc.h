/* common/dot4.h on cl_arm_integer_dot_product_accumulate_int8, for operands of one sign. */
#pragma once
#include "common/emulation.h"
#include "common/same_sign.h"

#ifdef EMULATE
#define arm_dot_acc same_sign_dot
#else
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_accumulate_int8 : enable
#endif

INLINE int dot4(uint a, uint b, int sum) {
    return as_int(arm_dot_acc(AS_CODES(a), AS_CODES(b), AS_SUM(sum)));
}
