/* What the stand-ins for vendors' builtins share.
 *
 * A stand-in has its builtin's name and overloads and no others, so a kernel's call is the same
 * text with and without EMULATE, and a pairing of signs that the builtin lacks does not compile. */
#pragma once
#include "common/types.h"

#ifdef EMULATE
#define OVERLOADED INLINE __attribute__((overloadable))

/* For loops round a cooperative instruction. Each copy of a stand-in's barriers slows the build. */
#define UNROLLED_UNLESS_EMULATED NOT_UNROLLED

INLINE uint wrapping_dot(int4 a, int4 b, uint sum) {
    return sum + (uint)(a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w);
}

OVERLOADED int same_sign_dot(char4 a, char4 b, int sum) {
    return as_int(wrapping_dot(convert_int4(a), convert_int4(b), as_uint(sum)));
}

OVERLOADED uint same_sign_dot(uchar4 a, uchar4 b, uint sum) {
    return wrapping_dot(convert_int4(a), convert_int4(b), sum);
}
#else
#define UNROLLED_UNLESS_EMULATED UNROLLED
#endif
