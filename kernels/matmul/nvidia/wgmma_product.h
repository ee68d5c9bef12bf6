/* The product of codes or of floats on Hopper's warpgroup tensor cores.
 *
 * One group stays on each multiprocessor and works through its units. Its first warpgroup is the
 * producer: it keeps the ring full, and runs ahead into the next unit during an epilogue. The
 * others make up the consumers, and each multiplies 64 of a tile's rows. */
#pragma once
#include "arch/nvidia/clusters.h"
#include "arch/nvidia/dependent_launch.h"
#if IMPLICIT_GEMM
#include "matmul/nvidia/im2col_load.h"
#else
#include "matmul/nvidia/tma_load.h"
#endif
#include "matmul/nvidia/split_k.h"
#include "matmul/nvidia/wide_stores.h"

/* With B_BY_ROWS, b's lines run across the tile, in boxes of 64 values of k. */
#define B_BOX_SIZE (B_BY_ROWS ? 64 * 128 : 16)
#define B_BYTES_PER_BYTE_OF_K (B_BY_ROWS ? 64 : 1)

#if CONSUMER_WARPS == 16
#define PRODUCER_REGISTERS 64
#define CONSUMER_REGISTERS 104
#elif CONSUMER_WARPS == 8 && SUMS > 64 && IMPLICIT_GEMM
#define PRODUCER_REGISTERS 72
#define CONSUMER_REGISTERS 216
#elif CONSUMER_WARPS == 8 && (SUMS > 64 || (SUMS == 64 && defined(PROMOTES)))
#define PRODUCER_REGISTERS 40
#define CONSUMER_REGISTERS 232
#endif

/* A ring slot is handed back once the products of the next one are under way. The last tile's
 * kept lines are spread evenly over the steps. */
INLINE void start_products(int sums[SUMS], uint shared, int steps, int first_row, uint turn,
                           kept_lines *kept, uint exchange) {
    const int pace = steps / (KEPT_LINES + 1);
    int due = pace;
    NOT_UNROLLED for (int step = 0; step < steps; step++, turn++) {
        const ulong a = matrix_descriptor(ring_slot_of(shared, turn) + first_row * SLOT_DEPTH, 16);
        const ulong b = matrix_descriptor(ring_slot_of(shared, turn) + A_SIZE, B_BOX_SIZE);
        mbarrier_wait(filled(shared, turn), lap_parity(turn));
        if (IMPLICIT_GEMM) fence_proxy_async();
        wgmma_fence();
        UNROLLED for (int k = 0; k < SLOT_DEPTH; k += 32)
            wgmma(sums, a + k / 16, b + k * B_BYTES_PER_BYTE_OF_K / 16, k > 0 || step > 0);
        wgmma_commit();
        WGMMA_WAIT(1);
        if (step > 0) hand_back(shared, turn - 1);
        NOT_UNROLLED for (; DEFERS && kept->next < kept->end && step >= due; due += pace)
            store_next_kept(kept, exchange);
    }
}

#ifdef PROMOTES
#include "matmul/nvidia/promotion.h"
#elif defined(PLANE_ROWS)
#include "matmul/nvidia/plane_products.h"
#endif

typedef struct {
    unit own;
    bool has_new_columns; /* or else the table holds their terms already */
    own_rows rows;
    column_terms columns;
} assignment;

/* It works in place, since NVIDIA's compiler may return so large a struct through memory. */
INLINE void reassign(assignment *next, const product *job, const division *work, uint index,
                     int top) {
    const unit own = unit_at(job, work, index);
    const column_terms unused = {0};
    next->has_new_columns =
        own.at.column != next->own.at.column || own.at.batch != next->own.at.batch;
    next->own = own;
    next->rows = load_own_rows(job, own.at, top);
    next->columns = unused;
    if (next->has_new_columns) next->columns = load_own_columns(job, own.at);
}

/* A group has several units only if they are whole tiles, and so all of one depth. */
INLINE void consume(const product *job, const division *work, uint shared, __global int4 *partials,
                    __global uint *counters) {
    const int consumer_warp = shfl_idx(warp_id(), 0) - 4;
    const int consumer = consumer_warp / WARPS_PER_CONSUMER,
              warp = consumer_warp % WARPS_PER_CONSUMER, top = 16 * warp;
    __local column_terms *table =
        SHARED_AT(column_terms, shared + TERMS + consumer_warp / 4 * TERMS_SIZE);
    const uint exchange = shared + EXCHANGES + consumer_warp * EXCHANGE_SIZE + LINE_PADDING;
    int sums[SUMS];
    assignment upcoming;
    upcoming.own.at.batch = upcoming.own.at.column = -1;
    kept_lines kept;
    kept.next = kept.end = 0;
    uint round = 0;
    griddepcontrol_wait();
    FOR_EACH_UNIT (index, work, consumer, CONSUMERS) {
        if (!DEFERS || round == 0) reassign(&upcoming, job, work, index, top);
        const unit own = upcoming.own;
        const own_rows terms = upcoming.rows;
        const int steps = divide_up(own.end - own.first, SLOT_DEPTH);
        const uint turn = (round * CONSUMERS + consumer) * steps;
        const uint following = index + (uint)get_num_groups(0);
        const bool has_another = DEFERS && following < work->units;
        if (CONSUMERS > 1)
            mbarrier_wait(ping_pong_barrier(shared, consumer), (round & 1) ^ (consumer == 0));
#ifdef PROMOTES
        run_promoted(sums, job, own.at, top, shared, steps, turn);
#elif defined(PLANE_ROWS)
        start_plane_products(sums, shared, steps, top, turn);
#else
        start_products(sums, shared, steps, warp / 4 * 64, turn, &kept, exchange);
#endif
        if (CONSUMERS > 1) arrive_as_warp(ping_pong_barrier(shared, (consumer + 1) % CONSUMERS));
        round++;
        /* The last products hide these, whose divisions take hundreds of cycles. */
        if (upcoming.has_new_columns) share_columns(table, &upcoming.columns);
        if (has_another) reassign(&upcoming, job, work, following, top);
        const bool by_shortcut = suits_shortcut(table);
        WGMMA_WAIT(0);
        wgmma_settle(sums);
        hand_back(shared, turn + steps - 1);
        if (own.at.row + top >= job->rows) continue;
        if (SPLIT_K && !reduce_split_k(sums, &own, work->split_k, warp, partials, counters))
            continue;
        if (by_shortcut) {
            finish_rows(job, own.at, top, sums, &terms, table, exchange, &kept, has_another, true);
        } else {
            finish_rows(job, own.at, top, sums, &terms, table, exchange, &kept, has_another, false);
        }
    }
}

/* The workspace has GROUP_SCRATCH for each group, and then split-K's partial sums. */
KERNEL run(PRODUCT PRODUCER_PARAMETERS, __global uchar *workspace, __global uint *counters,
           int4 units) {
    KEEP_GROUPS_RESIDENT(1);
#if CLUSTER > 1
    FORM_CLUSTERS(CLUSTER);
#endif
    griddepcontrol_launch_dependents();
    uint shared;
    DECLARE_LARGE_SHARED(shared, SHARED_SIZE);
    shared = (shared + 1023) & ~1023u;
    const product job = THIS_PRODUCT;
    const division work = {SPLIT_K ? units.x : 1, units.y, units.z, units.w};
    if (get_local_id(0) < RING_SLOTS) {
        mbarrier_init(filled(shared, get_local_id(0)), PRODUCER_ITEMS);
        mbarrier_init(emptied(shared, get_local_id(0)), CLUSTER * WARPS_PER_CONSUMER);
        if (get_local_id(0) < CONSUMERS)
            mbarrier_init(ping_pong_barrier(shared, get_local_id(0)), WARPS_PER_CONSUMER);
        fence_proxy_async();
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    if (CLUSTER > 1) barrier_cluster();
    if (warp_id() < 4) {
#ifdef PRODUCER_REGISTERS
        SETMAXNREG_DEC(PRODUCER_REGISTERS);
#endif
        produce(&job, &work, shared,
                workspace + get_group_id(0) * GROUP_SCRATCH PRODUCER_ARGUMENTS);
    } else {
#ifdef PRODUCER_REGISTERS
        SETMAXNREG_INC(CONSUMER_REGISTERS);
#endif
        consume(&job, &work, shared,
                (__global int4 *)(workspace + get_num_groups(0) * GROUP_SCRATCH), counters);
    }
}
