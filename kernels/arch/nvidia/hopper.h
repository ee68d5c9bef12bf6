/* Hopper's barriers (mbarrier), TMA loads and warpgroup products (wgmma). */
#pragma once
#include "arch/nvidia/large_shared.h"
#include "arch/nvidia/ptx.h"

/* These two are ignored without KEEP_GROUPS_RESIDENT. */
#define SETMAXNREG_DEC(kept) \
    __asm__ volatile(SM_90A "setmaxnreg.dec.sync.aligned.u32 " TEXT(kept) ";")
#define SETMAXNREG_INC(wanted) \
    __asm__ volatile(SM_90A "setmaxnreg.inc.sync.aligned.u32 " TEXT(wanted) ";")

/* Waits for the four warps of this one's warpgroup. */
INLINE void bar_sync_warpgroup(void) {
    __asm__ volatile("bar.sync %0, 128;" ::"r"(1 + warp_id() / 4) : "memory");
}

/* True for one lane of the warp. The compiler then knows that it is alone, and need not loop over
 * the lanes for each TMA instruction. */
INLINE bool elect_sync(void) {
    uint elected;
    __asm__ volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
                     : "=r"(elected));
    return elected;
}

INLINE void prefetch_tensor_map(__global const uchar *map) {
    __asm__ volatile("prefetch.tensormap [%0];" ::"l"((ulong)map));
}

/* For one pair of warpgroups in a work-group. */
INLINE void bar_sync_two_warpgroups(void) { __asm__ volatile("bar.sync 8, 256;" ::: "memory"); }

/* Named barriers at which one warpgroup waits for another, which only arrives. */
INLINE void bar_sync_handover(int nth) { __asm__ volatile("bar.sync %0, 256;" ::"r"(9 + nth)); }
INLINE void bar_arrive_handover(int nth) { __asm__ volatile("bar.arrive %0, 256;" ::"r"(9 + nth)); }

INLINE void mbarrier_init(uint address, uint arrivals) {
    __asm__ volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
}

/* Makes this item's writes to shared memory visible to TMA and wgmma. */
INLINE void fence_proxy_async(void) {
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

INLINE void mbarrier_arrive(uint address) {
    __asm__ volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address));
}

/* Arrives once this item's asynchronous copies so far have landed. */
INLINE void cp_async_mbarrier_arrive(uint address) {
    __asm__ volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address));
}

INLINE void mbarrier_expect_tx(uint address, uint bytes) {
    __asm__ volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address),
                     "r"(bytes));
}

/* Returns once the phase of this parity is over. */
INLINE void mbarrier_wait(uint address, uint parity) {
    __asm__ volatile("{\n.reg .pred over;\nwaiting:\n"
                     "mbarrier.try_wait.parity.shared::cta.b64 over, [%0], %1;\n"
                     "@!over bra waiting;\n}" ::"r"(address),
                     "r"(parity));
}

#define SET_MAP_FIELD(field, bits, operands) \
    SM_90A "tensormap.replace.tile." field ".shared::cta.b1024.b" bits " [%0], " operands ";\n"

/* A whole warp describes matrices of bytes, to be read in swizzled boxes 128 bytes wide with zeros
 * beyond their edges. The draft takes 128 bytes of shared memory. `extent` is the bytes in a line,
 * the lines in a matrix, and the matrices. */
INLINE void draft_tensor_map(uint draft, __global const uchar *matrices, int3 extent,
                             int box_lines) {
    if (lane_id() < 16) st_shared_v2(draft + 8 * lane_id(), 0, 0);
    bar_warp_sync();
    if (lane_id() == 0) {
        /* clang-format off */
        __asm__ volatile(
            SET_MAP_FIELD("global_address", "64", "%1")
            SET_MAP_FIELD("rank", "32", "2")
            SET_MAP_FIELD("box_dim", "32", "0, 128")
            SET_MAP_FIELD("box_dim", "32", "1, %2")
            SET_MAP_FIELD("box_dim", "32", "2, 1")
            SET_MAP_FIELD("global_dim", "32", "0, %3")
            SET_MAP_FIELD("global_dim", "32", "1, %4")
            SET_MAP_FIELD("global_dim", "32", "2, %5")
            SET_MAP_FIELD("global_stride", "64", "0, %6")
            SET_MAP_FIELD("global_stride", "64", "1, %7")
            SET_MAP_FIELD("element_stride", "32", "0, 1")
            SET_MAP_FIELD("element_stride", "32", "1, 1")
            SET_MAP_FIELD("element_stride", "32", "2, 1")
            SET_MAP_FIELD("elemtype", "32", "0")
            SET_MAP_FIELD("swizzle_mode", "32", "3")
            :: "r"(draft), "l"((ulong)matrices), "r"(box_lines), "r"(extent.x), "r"(extent.y),
               "r"(extent.z), "l"((long)extent.x), "l"((long)extent.x * extent.y));
        /* clang-format on */
    }
    bar_warp_sync();
}

/* The same warp copies it to global memory, where TMA reads it. */
INLINE void publish_tensor_map(__global uchar *map, uint draft) {
    __asm__ volatile(SM_90A "tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release"
                            ".gpu.sync.aligned [%0], [%1], 128;\n" SM_90A
                            "fence.proxy.tensormap::generic.acquire.gpu [%0], 128;\n"
                            "cp.async.bulk.commit_group;\n"
                            "cp.async.bulk.wait_group.read 0;" ::"l"((ulong)map),
                     "r"(draft)
                     : "memory");
}

/* The barrier counts the box's bytes as they land. */
INLINE void tma_load(uint to, __global const uchar *map, int3 corner, uint landed) {
    __asm__ volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes "
                     "[%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
                     "l"((ulong)map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(landed));
}

/* What lies beyond the map's edges is left out. */
INLINE void tma_store(__global const uchar *map, int3 corner, uint from) {
    __asm__ volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group "
                     "[%0, {%1, %2, %3}], [%4];" ::"l"((ulong)map),
                     "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(from)
                     : "memory");
}

/* Returns once this item's TMA stores have read their shared memory. */
INLINE void tma_stores_wait_read(void) {
    __asm__ volatile("cp.async.bulk.commit_group;\ncp.async.bulk.wait_group.read 0;" ::: "memory");
}

/* Makes a draft's boxes, and their swizzle, 64 bytes wide. */
INLINE void halve_boxes(uint draft) {
    if (lane_id() == 0) {
        __asm__ volatile(SET_MAP_FIELD("box_dim", "32", "0, 64")::"r"(draft));
        __asm__ volatile(SET_MAP_FIELD("swizzle_mode", "32", "2")::"r"(draft));
    }
    bar_warp_sync();
}

/* Lines of 128 bytes, swizzled, in groups of eight that lie 1024 bytes apart. Where the lines run
 * across the tile and not along k, `box_size` leads from one box of them to the next. */
INLINE ulong matrix_descriptor(uint address, ulong box_size) {
    return (ulong)((address & 0x3ffff) >> 4) | box_size >> 4 << 16 | (1024ul >> 4) << 32 |
           1ul << 62;
}

/* The same for lines of 16 to 128 bytes. Those of 16 are not swizzled, and `box_size` leads from
 * them to the next 16 bytes of k. A swizzle goes by the address alone, so a matrix may start on any
 * line. */
INLINE ulong narrow_matrix_descriptor(uint address, int line_size, uint box_size) {
    const uint swizzle = line_size == 128 ? 1 : line_size == 64 ? 2 : line_size == 32 ? 3 : 0;
    const uint low = (address & 0x3ffff) >> 4 | (swizzle ? 1 : box_size >> 4) << 16;
    return upsample(8 * line_size >> 4 | swizzle << 30, low);
}

/* By so many times 16 bytes. Nothing carries into the upper word. */
INLINE ulong moved_descriptor(ulong descriptor, uint chunks) {
    return upsample((uint)(descriptor >> 32), (uint)descriptor + chunks);
}

INLINE void wgmma_fence(void) { __asm__ volatile(SM_90A "wgmma.fence.sync.aligned;"); }
INLINE void wgmma_commit(void) { __asm__ volatile(SM_90A "wgmma.commit_group.sync.aligned;"); }
#define WGMMA_WAIT(pending) \
    __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned " TEXT(pending) ";")

#ifdef A
/* clang-format off */
#define SUMS_4(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define SUMS_64(i) SUMS_16(i), SUMS_16(i + 16), SUMS_16(i + 32), SUMS_16(i + 48)
#define TEN(tens) \
    "%" tens "0, %" tens "1, %" tens "2, %" tens "3, %" tens "4, " \
    "%" tens "5, %" tens "6, %" tens "7, %" tens "8, %" tens "9, "

#ifdef FLOAT
#define WGMMA_FORM "k" TEXT(MMA_DEPTH(A)) ".f32" PTX_FLOAT(A) PTX_FLOAT(B)
#if MMA_DEPTH(A) == 16
#define WGMMA_OPTIONS ", 1, 1, 0, " TEXT(B_BY_ROWS)
#else
#define WGMMA_OPTIONS ", 1, 1"
#endif
#else
#define WGMMA_FORM "k32.s32" PTX_SIGN(A) "8" PTX_SIGN(B) "8"
#define WGMMA_OPTIONS ""
#endif

#define SIXTY TEN("") TEN("1") TEN("2") TEN("3") TEN("4") TEN("5")
#define NINETY SIXTY TEN("6") TEN("7") TEN("8")
#if TILE_COLUMNS == 32
#define ALL_SUMS SUMS_16(0)
#define SUM_REGISTERS TEN("") "%10, %11, %12, %13, %14, %15"
#define OTHER_REGISTERS "%16, %17"
#define ADDS_REGISTER "%18"
#elif TILE_COLUMNS == 64
#define ALL_SUMS SUMS_16(0), SUMS_16(16)
#define SUM_REGISTERS TEN("") TEN("1") TEN("2") "%30, %31"
#define OTHER_REGISTERS "%32, %33"
#define ADDS_REGISTER "%34"
#elif TILE_COLUMNS == 128
#define ALL_SUMS SUMS_64(0)
#define SUM_REGISTERS SIXTY "%60, %61, %62, %63"
#define OTHER_REGISTERS "%64, %65"
#define ADDS_REGISTER "%66"
#elif TILE_COLUMNS == 192
#define ALL_SUMS SUMS_64(0), SUMS_16(64), SUMS_16(80)
#define SUM_REGISTERS NINETY "%90, %91, %92, %93, %94, %95"
#define OTHER_REGISTERS "%96, %97"
#define ADDS_REGISTER "%98"
#else
#define ALL_SUMS SUMS_64(0), SUMS_64(64)
#define SUM_REGISTERS NINETY TEN("9") TEN("10") TEN("11") \
    "%120, %121, %122, %123, %124, %125, %126, %127"
#define OTHER_REGISTERS "%128, %129"
#define ADDS_REGISTER "%130"
#endif

/* A lane's share of 64 rows of a tile. */
#define SUMS (TILE_COLUMNS / 2)

/* Starts the product of 64 rows and the tile's columns, each 32 bytes deep. It replaces the sums
 * unless `adds`. */
INLINE void wgmma(int sums[SUMS], ulong a, ulong b, int adds) {
    __asm__ volatile(
        SM_90A "{ .reg .pred adds; setp.ne.b32 adds, " ADDS_REGISTER ", 0; "
        "wgmma.mma_async.sync.aligned.m64n" TEXT(TILE_COLUMNS) WGMMA_FORM
        " {" SUM_REGISTERS "}, " OTHER_REGISTERS ", adds" WGMMA_OPTIONS "; }"
        : ALL_SUMS : "l"(a), "l"(b), "r"(adds));
}

/* The same for 128 columns, whatever the tile. */
INLINE void wgmma_n128(int sums[64], ulong a, ulong b, int adds) {
    __asm__ volatile(
        SM_90A "{ .reg .pred adds; setp.ne.b32 adds, %66, 0; "
        "wgmma.mma_async.sync.aligned.m64n128" WGMMA_FORM
        " {" SIXTY "%60, %61, %62, %63}, %64, %65, adds" WGMMA_OPTIONS "; }"
        : SUMS_64(0) : "l"(a), "l"(b), "r"(adds));
}
/* clang-format on */

/* Keeps the compiler from reading the sums ahead of the wait that finishes them. */
INLINE void wgmma_settle(int sums[SUMS]) { __asm__ volatile("" : ALL_SUMS); }
INLINE void wgmma_settle_n128(int sums[64]) { __asm__ volatile("" : SUMS_64(0)); }
#endif
