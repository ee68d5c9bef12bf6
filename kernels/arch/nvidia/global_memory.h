/* Accesses to global memory that say what the caches are to do, from sm_80 on. */
#pragma once
#include "common/types.h"

/* Orders this item's accesses as other multiprocessors see them. */
INLINE void fence_acq_rel_gpu(void) { __asm__ volatile("fence.acq_rel.gpu;" ::: "memory"); }

INLINE void prefetch_global_l2(__global const void *place) {
    __asm__ volatile("prefetch.global.L2 [%0];" ::"l"((ulong)place));
}

/* For what is read once: it takes no room in L1. */
INLINE uint4 ld_global_nc(__global const uchar *from) {
    uint x, y, z, w;
    __asm__ volatile("ld.global.nc.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "l"((ulong)from));
    return (uint4)(x, y, z, w);
}

/* 4, 8 or 16 bytes, or zeros if not `wanted`. As assembly, the load is neither moved down to its
 * use nor split into lanes. It asks for the whole line, whose other bytes are wanted next. */
#define LOAD_IF(shape, targets, wanted, address) \
    "{.reg .pred p; setp.ne.b32 p, " wanted ", 0; @p ld.global.L2::128B" shape " " targets \
    ", [" address "];}"
INLINE uint4 ld_global_if(ulong at, int wanted, int size) {
    uint x = 0, y = 0, z = 0, w = 0;
    if (size == 4) {
        __asm__ volatile(LOAD_IF(".b32", "%0", "%1", "%2") : "+r"(x) : "r"(wanted), "l"(at));
    } else if (size == 8) {
        __asm__ volatile(LOAD_IF(".v2.b32", "{%0, %1}", "%2", "%3")
                         : "+r"(x), "+r"(y)
                         : "r"(wanted), "l"(at));
    } else {
        __asm__ volatile(LOAD_IF(".v4.b32", "{%0, %1, %2, %3}", "%4", "%5")
                         : "+r"(x), "+r"(y), "+r"(z), "+r"(w)
                         : "r"(wanted), "l"(at));
    }
    return (uint4)(x, y, z, w);
}

/* With no branch round it. */
INLINE void st_global_if(__global uchar *at, int wanted, uint word) {
    __asm__ volatile(
        "{.reg .pred p; setp.ne.b32 p, %1, 0; @p st.global.b32 [%0], %2;}" ::"l"((ulong)at),
        "r"(wanted), "r"(word)
        : "memory");
}

INLINE void st_global_v2(ulong at, uint2 pair) {
    __asm__ volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(at), "r"(pair.x), "r"(pair.y));
}

/* For what another multiprocessor has written, of which L1 may have an older copy. */
INLINE int4 ld_global_cg(__global const int4 *from) {
    int x, y, z, w;
    __asm__ volatile("ld.global.cg.v4.b32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "l"((ulong)from));
    return (int4)(x, y, z, w);
}

/* Counts from 0 to `last`, and then is 0 again for the next launch. */
INLINE int atom_global_inc(__global uint *counter, int last) {
    int earlier;
    __asm__ volatile("atom.relaxed.gpu.global.inc.u32 %0, [%1], %2;"
                     : "=r"(earlier)
                     : "l"((ulong)counter), "r"(last)
                     : "memory");
    return earlier;
}
