/* common/dot4.h on AMD's v_dot4 instructions, for operands of one sign. From gfx11 on, sudot4 takes
 * the place of sdot4. __has_builtin cannot tell which: clang 14 reports sdot4 for every chip. */
#pragma once
#include "common/emulation.h"
#include "common/same_sign.h"

#ifdef EMULATE
#define __builtin_amdgcn_sdot4 emulated_sdot4
#define __builtin_amdgcn_udot4 emulated_udot4

INLINE int emulated_sdot4(int a, int b, int sum, bool clamps) {
    return clamps ? add_sat(same_sign_dot(as_char4(a), as_char4(b), 0), sum)
                  : same_sign_dot(as_char4(a), as_char4(b), sum);
}

INLINE uint emulated_udot4(uint a, uint b, uint sum, bool clamps) {
    return clamps ? add_sat(same_sign_dot(as_uchar4(a), as_uchar4(b), 0u), sum)
                  : same_sign_dot(as_uchar4(a), as_uchar4(b), sum);
}
#endif

INLINE int dot4(uint a, uint b, int sum) {
#if !IS_SIGNED(B)
    return as_int(__builtin_amdgcn_udot4(a, b, as_uint(sum), false));
#elif !defined(EMULATE) && (defined(__GFX11__) || defined(__GFX12__))
    return __builtin_amdgcn_sudot4(true, as_int(a), true, as_int(b), sum, false);
#else
    return __builtin_amdgcn_sdot4(as_int(a), as_int(b), sum, false);
#endif
}
