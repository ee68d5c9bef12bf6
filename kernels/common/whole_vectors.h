/* Loads and stores of whole vectors that are used once. A GPU's must be aligned. */
#pragma once
#include "common/vectors.h"

/* Unrolling keeps a GPU's arrays in registers. A processor that stands in for one builds faster
 * without it. */
#if defined(__x86_64__) || defined(__aarch64__)
#define UNROLLED_ON_GPUS NOT_UNROLLED
#else
#define UNROLLED_ON_GPUS UNROLLED
#endif

/* Bytes. A processor does not fetch ahead by itself across the end of a page. */
#define AHEAD 2048

#if ON_CPU && defined(__AVX2__)
#define FETCH_EARLY(at, bytes) __builtin_prefetch((const void *)((size_t)(at) + (bytes)), 0, 3)
/* The place is aligned to 16 bytes. */
#define WRITE_PAST_CACHES(type, at, held) \
    UNROLLED for (int i = 0; i < sizeof((held).lanes) / 16; i++) \
    __builtin_nontemporal_store((held).quads[i], (__global uint4 *)(at) + i)
/* Such stores are not ordered with those that tell other threads of the kernel's end. */
#define FINISH_WRITES() \
    if (bypasses_caches) __builtin_ia32_sfence()
#else
#define FETCH_EARLY(at, bytes)
#define WRITE_PAST_CACHES(type, at, held) WRITE_WHOLE(type, at, (held).lanes)
#define FINISH_WRITES()
#endif

#ifdef ON_AMPERE
/* As assembly, the load is neither moved down to its use nor split into lanes. It asks for the
 * whole line, whose other parts a small team wants next. */
#define LOAD_IF(shape, targets, wanted, address) \
    "{.reg .pred p; setp.ne.b32 p, " wanted ", 0; @p ld.global.L2::128B" shape " " targets \
    ", [" address "];}"
INLINE uint4 load_words(ulong at, int wanted, int size) {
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
#define LOAD_HELD(type, held, at, wanted) \
    (held).quads[0] = load_words((ulong)(at), wanted, sizeof(VECTOR(type)))
#define STORE_PAIR(at, pair) \
    __asm__ volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"((ulong)(at)), "r"((pair).x), \
                     "r"((pair).y))
#elif ON_CPU
#define LOAD_HELD(type, held, at, wanted) \
    typedef struct __attribute__((packed)) { \
        VECTOR(type) lanes; \
    } unaligned; \
    (held).lanes = ((__global const unaligned *)(at))->lanes
#else
#define LOAD_HELD(type, held, at, wanted) \
    (held).lanes = (wanted) ? READ_WHOLE(type, at) : (VECTOR(type))(0)
#endif
#ifndef STORE_PAIR
#define STORE_PAIR(at, pair) (*(__global uint2 *)(at) = (pair))
#endif

/* On a GPU, HOLD takes 16 bytes at most, and gives zeros unless they are `wanted`. On a CPU they
 * must be. */
#define HELD(type) JOIN(held_, type)
#define HOLD(type) JOIN(hold_, type)
#define PUT(type) JOIN(put_, type)
#define DEFINE_WHOLE_ACCESS(type) \
    typedef union { \
        VECTOR(type) lanes; \
        uint2 pair; \
        uint4 quads[(sizeof(VECTOR(type)) + 15) / 16]; \
    } held_##type; \
    INLINE held_##type hold_##type(__global const type *at, bool wanted) { \
        held_##type held; \
        LOAD_HELD(type, held, at, wanted); \
        return held; \
    } \
    INLINE void put_##type(__global type *at, VECTOR(type) values, bool past_caches) { \
        const held_##type held = {values}; \
        if (ON_CPU && past_caches) { \
            WRITE_PAST_CACHES(type, at, held); \
        } else if (!ON_CPU && sizeof values == 8) { \
            STORE_PAIR(at, held.pair); \
        } else if (!ON_CPU && sizeof values == 16) { \
            *(__global uint4 *)at = held.quads[0]; \
        } else { \
            FETCH_EARLY(at, AHEAD); \
            WRITE_WHOLE(type, at, values); \
        } \
    }
DEFINE_WHOLE_ACCESS(char)
DEFINE_WHOLE_ACCESS(uchar)
DEFINE_WHOLE_ACCESS(short)
DEFINE_WHOLE_ACCESS(ushort)
DEFINE_WHOLE_ACCESS(int)
DEFINE_WHOLE_ACCESS(float)
