/* Small PTX helpers. Shared memory is reached by 32-bit addresses. */
#pragma once
#include "common/types.h"

#define PTX_SIGN(dtype) JOIN(dtype, _ptx_sign)
#define dtype_int8_ptx_sign ".s"
#define dtype_uint8_ptx_sign ".u"

#define TEXT_EXPANDED(value) #value
#define TEXT(value) TEXT_EXPANDED(value)

INLINE int warp_id(void) { return (int)get_local_id(0) / 32; }
INLINE int lane_id(void) { return (int)get_local_id(0) % 32; }
INLINE void sync_warp(void) { __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

INLINE void store_shared_pair(uint address, int first, int second) {
    __asm__ volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(first), "r"(second));
}

INLINE void store_shared_quad(uint address, int4 values) {
    __asm__ volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(values.x),
                     "r"(values.y), "r"(values.z), "r"(values.w));
}

INLINE int4 load_shared_quad(uint address) {
    int x, y, z, w;
    __asm__ volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "r"(address));
    return (int4)(x, y, z, w);
}
