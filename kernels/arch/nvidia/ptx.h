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

#define SHARED_AT(type, address) ((__local type *)(size_t)(address))

INLINE int value_in_lane(int value, int lane) {
    int found;
    __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" : "=r"(found) : "r"(value), "r"(lane));
    return found;
}

/* Orders this item's accesses as other multiprocessors see them. */
INLINE void fence_device(void) { __asm__ volatile("fence.acq_rel.gpu;" ::: "memory"); }

INLINE void prefetch_to_l2(__global const void *place) {
    __asm__ volatile("prefetch.global.L2 [%0];" ::"l"((ulong)place));
}

/* For what is read once: it takes no room in L1. */
INLINE uint4 load_streaming(__global const uchar *from) {
    uint x, y, z, w;
    __asm__ volatile("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "l"((ulong)from));
    return (uint4)(x, y, z, w);
}

/* ptxas does not merge it with its neighbours. */
INLINE void store_shared_float(uint address, float value) {
    __asm__ volatile("st.volatile.shared.f32 [%0], %1;" ::"r"(address), "f"(value));
}

INLINE void load_shared_floats(float four[4], uint address) {
    __asm__ volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(four[0]), "=f"(four[1]), "=f"(four[2]), "=f"(four[3])
                     : "r"(address));
}

INLINE int4 load_shared_quad(uint address) {
    int x, y, z, w;
    __asm__ volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "r"(address));
    return (int4)(x, y, z, w);
}
