/* PTX for warps and shared memory, and all the other small helpers. Shared memory is reached by
 * 32-bit addresses. */
#pragma once
#include "arch/nvidia/arithmetic.h"
#include "arch/nvidia/global_memory.h"
#include "arch/nvidia/shuffle.h"

#define PTX_SIGN(dtype) JOIN(dtype, _ptx_sign)
#define dtype_int8_ptx_sign ".s"
#define dtype_uint8_ptx_sign ".u"

#define PTX_FLOAT(dtype) JOIN(dtype, _ptx_float)
#define dtype_float32_ptx_float ".tf32"
#define dtype_float16_ptx_float ".f16"
#define dtype_bfloat16_ptx_float ".bf16"
#define dtype_float8_e4m3fn_ptx_float ".e4m3"
#define dtype_float8_e5m2_ptx_float ".e5m2"

/* The elements of k that a matrix instruction takes, in its 32 bytes. */
#define MMA_DEPTH(dtype) JOIN(STORED(dtype), _mma_depth)
#define float_mma_depth 8
#define ushort_mma_depth 16
#define uchar_mma_depth 32

#define TEXT_EXPANDED(value) #value
#define TEXT(value) TEXT_EXPANDED(value)

INLINE int warp_id(void) { return (int)((uint)get_local_id(0) / 32); }
INLINE int lane_id(void) { return (int)((uint)get_local_id(0) % 32); }
INLINE void bar_warp_sync(void) { __asm__ volatile("bar.warp.sync 0xffffffff;" ::: "memory"); }

INLINE void st_shared_v2(uint address, int first, int second) {
    __asm__ volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(first), "r"(second));
}

INLINE void st_shared_v4(uint address, uint4 words) {
    __asm__ volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address), "r"(words.x),
                     "r"(words.y), "r"(words.z), "r"(words.w));
}

INLINE void st_shared_b16(uint address, ushort bits) {
    __asm__ volatile("st.shared.b16 [%0], %1;" ::"r"(address), "h"(bits));
}

INLINE void st_shared_b32(uint address, uint bits) {
    __asm__ volatile("st.shared.b32 [%0], %1;" ::"r"(address), "r"(bits));
}

/* Gives the count as it was. For an addition, ptxas would first gather the lanes' at length. */
INLINE int atom_shared_inc(__local int *count) {
    int before;
    __asm__ volatile("atom.shared.inc.u32 %0, [%1], 0x7fffffff;"
                     : "=r"(before)
                     : "r"((uint)(size_t)count)
                     : "memory");
    return before;
}

#define SHARED_AT(type, address) ((__local type *)(size_t)(address))

/* ptxas does not merge it with its neighbours. */
INLINE void st_shared_f32(uint address, float value) {
    __asm__ volatile("st.volatile.shared.f32 [%0], %1;" ::"r"(address), "f"(value));
}

INLINE void ld_shared_v4_f32(float four[4], uint address) {
    __asm__ volatile("ld.shared.v4.f32 {%0, %1, %2, %3}, [%4];"
                     : "=f"(four[0]), "=f"(four[1]), "=f"(four[2]), "=f"(four[3])
                     : "r"(address));
}

INLINE uint2 ld_shared_v2(uint address) {
    uint x, y;
    __asm__ volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(x), "=r"(y) : "r"(address));
    return (uint2)(x, y);
}

INLINE int4 ld_shared_v4(uint address) {
    int x, y, z, w;
    __asm__ volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "r"(address));
    return (int4)(x, y, z, w);
}
