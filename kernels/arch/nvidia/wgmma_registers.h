/* The wgmma whose first operand is in registers, for a second operand of WGMMA_LINES lines of
 * 128 bytes, which is any multiple of 16 up to 256. WGMMA_TYPE is the type of both, unless
 * WGMMA_SECOND_SIGN gives the second's codes another sign. */
#pragma once
#include "arch/nvidia/hopper.h"

#ifndef WGMMA_SECOND_SIGN
#define WGMMA_SECOND_SIGN ".s"
#endif

#define dtype_float16_wgmma_form "k16.f32.f16.f16"
#define dtype_bfloat16_wgmma_form "k16.f32.bf16.bf16"
#define dtype_int8_wgmma_is_integer 1
#define dtype_float16_wgmma_is_integer 0
#define dtype_bfloat16_wgmma_is_integer 0

#if JOIN(WGMMA_TYPE, _wgmma_is_integer)
typedef int wgmma_sum;
#define WGMMA_TYPES "k32.s32.s8" WGMMA_SECOND_SIGN "8"
#define HELD_SUM(i) "+r"(sums[i])
#define WGMMA_SIGNS ""
#else
typedef float wgmma_sum;
#define WGMMA_TYPES JOIN(WGMMA_TYPE, _wgmma_form)
#define HELD_SUM(i) "+f"(sums[i])
#define WGMMA_SIGNS ", 1, 1, 0"
#endif

/* A lane's share of the 64 by WGMMA_LINES sums. */
#define WGMMA_SUMS (WGMMA_LINES / 2)

/* clang-format off */
#define EIGHT_SUMS(i) \
    HELD_SUM(i), HELD_SUM(i + 1), HELD_SUM(i + 2), HELD_SUM(i + 3), \
    HELD_SUM(i + 4), HELD_SUM(i + 5), HELD_SUM(i + 6), HELD_SUM(i + 7)
#define SUM_NAMES_16 "%6, %7, %8, %9, %10, %11, %12, %13"
#define SUM_NAMES_32 SUM_NAMES_16 ", %14, %15, %16, %17, %18, %19, %20, %21"
#define SUM_NAMES_48 SUM_NAMES_32 ", %22, %23, %24, %25, %26, %27, %28, %29"
#define SUM_NAMES_64 SUM_NAMES_48 ", %30, %31, %32, %33, %34, %35, %36, %37"
#define SUM_NAMES_80 SUM_NAMES_64 ", %38, %39, %40, %41, %42, %43, %44, %45"
#define SUM_NAMES_96 SUM_NAMES_80 ", %46, %47, %48, %49, %50, %51, %52, %53"
#define SUM_NAMES_112 SUM_NAMES_96 ", %54, %55, %56, %57, %58, %59, %60, %61"
#define SUM_NAMES_128 SUM_NAMES_112 ", %62, %63, %64, %65, %66, %67, %68, %69"
#define SUM_NAMES_144 SUM_NAMES_128 ", %70, %71, %72, %73, %74, %75, %76, %77"
#define SUM_NAMES_160 SUM_NAMES_144 ", %78, %79, %80, %81, %82, %83, %84, %85"
#define SUM_NAMES_176 SUM_NAMES_160 ", %86, %87, %88, %89, %90, %91, %92, %93"
#define SUM_NAMES_192 SUM_NAMES_176 ", %94, %95, %96, %97, %98, %99, %100, %101"
#define SUM_NAMES_208 SUM_NAMES_192 ", %102, %103, %104, %105, %106, %107, %108, %109"
#define SUM_NAMES_224 SUM_NAMES_208 ", %110, %111, %112, %113, %114, %115, %116, %117"
#define SUM_NAMES_240 SUM_NAMES_224 ", %118, %119, %120, %121, %122, %123, %124, %125"
#define SUM_NAMES_256 SUM_NAMES_240 ", %126, %127, %128, %129, %130, %131, %132, %133"
#define HELD_SUMS_16 EIGHT_SUMS(0)
#define HELD_SUMS_32 HELD_SUMS_16, EIGHT_SUMS(8)
#define HELD_SUMS_48 HELD_SUMS_32, EIGHT_SUMS(16)
#define HELD_SUMS_64 HELD_SUMS_48, EIGHT_SUMS(24)
#define HELD_SUMS_80 HELD_SUMS_64, EIGHT_SUMS(32)
#define HELD_SUMS_96 HELD_SUMS_80, EIGHT_SUMS(40)
#define HELD_SUMS_112 HELD_SUMS_96, EIGHT_SUMS(48)
#define HELD_SUMS_128 HELD_SUMS_112, EIGHT_SUMS(56)
#define HELD_SUMS_144 HELD_SUMS_128, EIGHT_SUMS(64)
#define HELD_SUMS_160 HELD_SUMS_144, EIGHT_SUMS(72)
#define HELD_SUMS_176 HELD_SUMS_160, EIGHT_SUMS(80)
#define HELD_SUMS_192 HELD_SUMS_176, EIGHT_SUMS(88)
#define HELD_SUMS_208 HELD_SUMS_192, EIGHT_SUMS(96)
#define HELD_SUMS_224 HELD_SUMS_208, EIGHT_SUMS(104)
#define HELD_SUMS_240 HELD_SUMS_224, EIGHT_SUMS(112)
#define HELD_SUMS_256 HELD_SUMS_240, EIGHT_SUMS(120)

/* Starts a product that is 32 bytes deep. It replaces the sums unless `adds`. The inputs pose as
 * outputs, so that they come first and have the same numbers for every count of sums. */
INLINE void wgmma_from_registers(wgmma_sum sums[WGMMA_SUMS], uint4 a, ulong b, int adds) {
    uint x = a.x, y = a.y, z = a.z, w = a.w;
    __asm__ volatile(
        SM_90A "{ .reg .pred adds; setp.ne.b32 adds, %5, 0; "
        "wgmma.mma_async.sync.aligned.m64n" TEXT(WGMMA_LINES) WGMMA_TYPES
        " {" JOIN(SUM_NAMES_, WGMMA_LINES) "}, {%0, %1, %2, %3}, %4, adds" WGMMA_SIGNS "; }"
        : "+r"(x), "+r"(y), "+r"(z), "+r"(w), "+l"(b), "+r"(adds), JOIN(HELD_SUMS_, WGMMA_LINES));
}
/* clang-format on */

/* Keeps the compiler from making an operand after the fence that must follow it. */
INLINE uint4 settled_operand(uint4 a) {
    uint x = a.x, y = a.y, z = a.z, w = a.w;
    __asm__ volatile("" : "+r"(x), "+r"(y), "+r"(z), "+r"(w));
    return (uint4)(x, y, z, w);
}

/* Keeps the compiler from reading the sums ahead of the wait that finishes them. */
INLINE void settle_sums(wgmma_sum sums[WGMMA_SUMS]) {
    __asm__ volatile("" : JOIN(HELD_SUMS_, WGMMA_LINES));
}
