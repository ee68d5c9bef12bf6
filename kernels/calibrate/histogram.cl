/* Adds a batch to the counts. With a single channel all items would fight over a few bins, so each
 * group first counts the 16 octaves below amax, where nearly all values lie, by itself. */
#include "calibrate/calibration.h"
#include "common/segments.h"
#include "common/vectors.h"

#define NEAR_BINS (16 * BINS_PER_OCTAVE)

/* OpenCL 1.2 has no 64-bit atomics: whoever wraps the low half carries. */
INLINE void add_to(__global ulong *count, uint more) {
    volatile __global uint *halves = (volatile __global uint *)count;
    if (atomic_add(halves, more) > UINT_MAX - more) atomic_inc(halves + 1);
}

KERNEL run(OUTPUT(ulong, counts), OUTPUT(long, receipt), INPUT(uint, range),
           INPUT(STORED(FLOAT), x), long channels, long inner, long total, SEGMENTS) {
    __local uint near[2 * NEAR_BINS];
    const segment seg = THIS_SEGMENT;
    if (seg.index == 0 && leads(seg)) *TENSOR(receipt) = total;
    const uint2 amax = amax_of(TENSOR(range), channels, 0);
    const uint top = max(amax.x, amax.y) >> BIN_SHIFT;
    const uint near_bins = channels == 1 ? NEAR_BINS : 0;
    for (uint slot = get_local_id(0); slot < 2 * near_bins; slot += GROUP) near[slot] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    FOR_EACH_STEP (at, seg) {
        uint bins[LANES];
        VSTORE(AS(uint)(LOAD_FLOATS(FLOAT, TENSOR(x) + at, seg.end - at)) >> BIN_SHIFT, 0, bins);
        FOR_EACH_LANE (lane) {
            const uint magnitude = bins[lane] % NEGATIVE_BINS, depth = top - magnitude;
            if (magnitude == 0) continue; /* as are the lanes past the end */
            if (depth < near_bins) {
                __local uint *slot = near + 2 * depth + bins[lane] / NEGATIVE_BINS;
#if GROUP == 1
                ++*slot;
#else
                atomic_inc(slot);
#endif
            } else {
                add_to(TENSOR(counts) + (at + lane) / inner % channels * BINS + bins[lane], 1);
            }
        }
    }

    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint slot = get_local_id(0); slot < 2 * near_bins; slot += GROUP) {
        const uint bin = slot % 2 * NEGATIVE_BINS + top - slot / 2;
        if (near[slot]) add_to(TENSOR(counts) + bin, near[slot]);
    }
}
