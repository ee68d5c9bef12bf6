/* Asynchronous copies and warp-wide matrix instructions, from sm_80 on. */
#pragma once
#include "arch/nvidia/ptx.h"

/* Declares `size` bytes of shared memory, and sets `address` to the first. */
#define DECLARE_SHARED(address, size) \
    __asm__ volatile("{ .shared .align 128 .b8 tiles[%1]; mov.u32 %0, tiles; }" \
                     : "=r"(address) \
                     : "n"((int)(size)))

/* 16 bytes, or zeros if not `wanted`. */
INLINE void cp_async_16(uint to, __global const uchar *from, bool wanted) {
    __asm__ volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"((ulong)from),
                     "r"(wanted ? 16 : 0));
}

INLINE void cp_async_4(uint to, __global const uchar *from, bool wanted) {
    __asm__ volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"((ulong)from),
                     "r"(wanted ? 4 : 0));
}

INLINE void cp_async_commit_group(void) { __asm__ volatile("cp.async.commit_group;"); }
INLINE void cp_async_wait_all(void) { __asm__ volatile("cp.async.wait_all;"); }
#define CP_ASYNC_WAIT_GROUP(pending) \
    __asm__ volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")

/* Four matrices of 8 rows by 16 bytes. Each lane gives the address of one row. */
INLINE uint4 ldmatrix_x4(uint address) {
    uint x, y, z, w;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "r"(address));
    return (uint4)(x, y, z, w);
}

/* Adds the product of 16 rows and 8 columns, each 32 bytes deep, to a fragment of four sums. `form`
 * gives the shape and the types, and `held` is the constraint of a sum: "+r" or "+f". */
#define MMA_SYNC(form, held, sums, a, b) \
    __asm__ volatile("mma.sync.aligned." form \
                     " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                     : held(sums[0]), held(sums[1]), held(sums[2]), held(sums[3]) \
                     : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))

#ifdef A
#ifdef FLOAT
#define MMA_FORM "m16n8k" TEXT(MMA_DEPTH(A)) ".row.col.f32" PTX_FLOAT(A) PTX_FLOAT(B) ".f32"
#elif defined(SWAPS_OPERANDS)
#define MMA_FORM "m16n8k32.row.col.s32" PTX_SIGN(B) "8" PTX_SIGN(A) "8.s32"
#else
#define MMA_FORM "m16n8k32.row.col.s32" PTX_SIGN(A) "8" PTX_SIGN(B) "8.s32"
#endif

/* The same for operands of types A and B. Float sums are held as their bits. */
INLINE void mma_sync(int *sums, uint4 a, uint2 b) { MMA_SYNC(MMA_FORM, "+r", sums, a, b); }
#endif
