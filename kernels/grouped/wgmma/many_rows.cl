/* The grouped product on Hopper's warpgroup tensor cores, for codes or 16-bit floats.
 *
 * Only wgmma's first operand can come from registers, where weights are decoded. So the operands
 * are swapped: 64 columns of weights are the first, and a tile's rows of x, as TMA leaves them in
 * shared memory, are the second. Weights are never scaled, and so never rounded. A group's sums are
 * scaled once its products have ended, while other warpgroups keep the tensor cores busy.
 *
 * One work-group stays on each multiprocessor and works through its tiles. Its first warpgroup is
 * the producer, and the others are consumers. */
#include "grouped/wgmma/consumer.h"
#include "grouped/wgmma/producer.h"

/* `maps` has room for three tensor maps for each work-group. */
KERNEL run(GROUPED_PRODUCT, __global uchar *maps, int4 share) {
    KEEP_GROUPS_RESIDENT(1);
    griddepcontrol_launch_dependents();
    uint shared;
    DECLARE_LARGE_SHARED(shared, SHARED_SIZE);
    shared = (shared + 1023) & ~1023u;
    const grouped_product job = THIS_GROUPED_PRODUCT;
    const division work = {share.x, share.y, share.z, share.w};
    if (get_local_id(0) < RING_SLOTS) {
        const ring_place place = {shared, (uint)get_local_id(0), 0};
        mbarrier_init(filled(place), PRODUCER_ARRIVALS);
        mbarrier_init(emptied(place), 4 * CONSUMERS);
        mbarrier_init(has_results(place), 4 * CONSUMERS);
        fence_proxy_async();
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (shfl_idx(warp_id(), 0) < 4) {
        if (CONSUMERS == 2) SETMAXNREG_DEC(40);
        produce(&job, &work, shared, maps + get_group_id(0) * 3 * 128);
    } else {
        if (CONSUMERS == 2) SETMAXNREG_INC(232);
        consume(&job, &work, shared);
    }
}
