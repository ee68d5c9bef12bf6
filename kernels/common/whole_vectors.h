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
#include "arch/x86/memory.h"
#define FETCH_EARLY(at, bytes) PREFETCHT0((size_t)(at) + (bytes))
/* The place is aligned to 16 bytes. */
#define WRITE_PAST_CACHES(type, at, held) \
    UNROLLED for (int i = 0; i < sizeof((held).lanes) / 16; i++) \
    MOVNTPS((__global uint4 *)(at) + i, (held).quads[i])
/* Such stores are not ordered with those that tell other threads of the kernel's end. */
#define FINISH_WRITES() \
    if (bypasses_caches) SFENCE()
#else
#define FETCH_EARLY(at, bytes)
#define WRITE_PAST_CACHES(type, at, held) WRITE_WHOLE(type, at, (held).lanes)
#define FINISH_WRITES()
#endif

#ifdef ON_AMPERE
#include "arch/nvidia/global_memory.h"
#define LOAD_HELD(type, held, at, wanted) \
    (held).quads[0] = ld_global_if((ulong)(at), wanted, sizeof(VECTOR(type)))
#define STORE_PAIR(at, pair) st_global_v2((ulong)(at), pair)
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
