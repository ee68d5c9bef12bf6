/* Split-K: where tiles are too few to fill the chip, several groups each take a slice of a tile's
 * k, and this adds up their partial sums. Each warp leaves its sums in global memory, and the last
 * to do so takes the others'. None waits for another, and integer sums are the same in any order.
 */
#pragma once
#include "matmul/nvidia/ring.h"

#define PARTIAL_QUADS (SUMS / 4 * 32)

/* True if this warp's sums are now the whole tile's. */
INLINE bool reduce_split_k(int sums[SUMS], const unit *own, int split_k, int warp,
                           __global int4 *partials, __global uint *counters) {
    const uint place = own->tile_index * WARPS_PER_CONSUMER + warp;
    partials += place * split_k * PARTIAL_QUADS + lane_id();
    UNROLLED for (int i = 0; i < SUMS / 4; i++)
        partials[own->k_slice * PARTIAL_QUADS + 32 * i] = vload4(i, sums);
    fence_acq_rel_gpu();
    bar_warp_sync();
    const int earlier = lane_id() == 0 ? atom_global_inc(counters + place, split_k - 1) : 0;
    if (shfl_idx(earlier, 0) != split_k - 1) return false;
    fence_acq_rel_gpu();
    NOT_UNROLLED for (int k_slice = 0; k_slice < split_k; k_slice++) {
        if (k_slice == own->k_slice) continue;
        UNROLLED for (int i = 0; i < SUMS / 4; i++) {
            const int4 other = ld_global_cg(partials + k_slice * PARTIAL_QUADS + 32 * i);
            vstore4(as_int4(as_uint4(vload4(i, sums)) + as_uint4(other)), i, sums);
        }
    }
    return true;
}
