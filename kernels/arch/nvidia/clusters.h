/* Thread block clusters: neighbouring groups that run at once and reach each other's shared memory.
 * Only the CUDA launcher forms them. NVIDIA's OpenCL ignores the directive. */
#pragma once
#include "arch/nvidia/large_shared.h"

#define FORM_CLUSTERS(groups) \
    __asm__ volatile("//directive .reqnctapercluster " TEXT(groups) ", 1, 1")

/* Waits for every item of the cluster, after which they may use each other's new mbarriers. */
INLINE void barrier_cluster(void) {
    __asm__ volatile("fence.mbarrier_init.release.cluster;\n"
                     "barrier.cluster.arrive.relaxed;\n"
                     "barrier.cluster.wait;" ::
                         : "memory");
}

/* Arrives at the barrier that the group of this rank has at the same address. */
INLINE void mbarrier_arrive_at(uint address, uint rank) {
    __asm__ volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; "
                     "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address),
                     "r"(rank));
}

/* A TMA load that lands, and is counted, at the same addresses in the first `groups` groups. */
INLINE void tma_multicast(uint to, __global const uchar *map, int3 corner, uint landed,
                          int groups) {
    __asm__ volatile(SM_90A "cp.async.bulk.tensor.3d.shared::cluster.global"
                            ".mbarrier::complete_tx::bytes.multicast::cluster "
                            "[%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
                     "l"((ulong)map), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(landed),
                     "h"((ushort)((1 << groups) - 1)));
}
