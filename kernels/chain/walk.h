/* A chain's kernel: it takes each image through the table of layers. Either each work-group takes
 * whole images, in a workspace of its own that stays in its core's cache, or all are one team. */
#include "chain/copy.h"
#include "chain/dense.h"
#include "chain/teams.h"
#include "conv/cpu_depthwise.h"
#include "nn/cpu_elementwise.h"
#include "nn/cpu_join.h"
#include "nn/cpu_pool.h"
#include "nn/cpu_softmax.h"
#include "quantize/cpu_quantize.h"

typedef struct {
    layer_row table;
    __global const uchar *constants;
    __global uchar *memories[1 + CLQ_CHAIN_MEMORIES];
    int layers;
} chain;

INLINE __global uchar *address_of(const chain *job, __global const clq_place *place, long image) {
    return job->memories[place->memory] + place->offset + image * place->step;
}

INLINE int boundary(int units, int share, int shares) {
    return share == 0 ? 0 : share == shares ? units : (int)((long)units * share / shares);
}

#define WHOLE_LAYER (-1)

static __attribute__((noinline)) void run_share(const chain *job, layer_row layer, int image,
                                                int number) {
    const int2 shares = number == WHOLE_LAYER ? 1 : (int2)(layer->row_shares, layer->column_shares);
    const int down = max(number, 0) / shares.y, across = max(number, 0) % shares.y;
    const share own = {address_of(job, &layer->x_place, image),
                       address_of(job, &layer->other_place, image),
                       address_of(job, &layer->result_place, image),
                       job->constants + (long)layer->constants * LINE,
                       boundary(layer->rows, down, shares.x),
                       boundary(layer->rows, down + 1, shares.x),
                       boundary(layer->columns, across, shares.y),
                       boundary(layer->columns, across + 1, shares.y)};
    switch (layer->kind) {
    case CLQ_COPY_LAYER: run_copy(layer, &own); break;
    case CLQ_DENSE_LAYER: run_dense(layer, &own); break;
    case CLQ_DEPTHWISE_LAYER: run_depthwise(layer, &own); break;
    case CLQ_ELEMENTWISE_LAYER: run_elementwise(layer, &own); break;
    case CLQ_POOL_LAYER: run_pool(layer, &own); break;
    case CLQ_SOFTMAX_LAYER: run_softmax(layer, &own); break;
    case CLQ_QUANTIZE_LAYER: run_quantize(layer, &own); break;
    case CLQ_JOIN_LAYER: run_join(layer, &own); break;
    }
}

/* False if this member is to leave. */
INLINE bool run_phase(const chain *job, const team *all, layer_row layer, int image, int shares) {
    NOT_UNROLLED for (int turn = 0; turn < all->size; turn++) {
        if (turn == 1 && ends_without_help(all)) return true;
        const int seat = all->seat + turn - (all->seat + turn < all->size ? 0 : all->size);
        for (int number; (number = take_share(all, seat, shares)) >= 0; finish_share(all))
            run_share(job, layer, image, number);
    }
    return ends_within(all, all->patience);
}

/* Of the images [first, end). False if this member is to leave. */
static __attribute__((noinline)) bool walk_as_team(const chain *job, int first, int end,
                                                   team *all) {
    NOT_UNROLLED for (int image = first; image < end; image++) {
        NOT_UNROLLED for (layer_row layer = job->table; layer < job->table + job->layers; layer++) {
            const int shares = layer->row_shares * layer->column_shares;
            all->target += shares;
            if (!run_phase(job, all, layer, image, shares)) return false;
            all->phase++;
        }
    }
    return true;
}

/* The last `open` images have open teams. */
INLINE void walk_alone(chain *job, int batch, int open, int patience, COUNTER counters, int group,
                       long workspace_size) {
    team all;
    for (int image; (image = atomic_inc(counters + ARRIVALS)) < batch;) {
        if (image < batch - open) {
            NOT_UNROLLED for (int i = 0; i < job->layers; i++)
                run_share(job, job->table + i, image, WHOLE_LAYER);
            continue;
        }
        join_open_team(&all, counters, batch - 1 - image, patience);
        FENCE_ACROSS_GROUPS();
        all.tickets[OPEN_HOST] = group + 1;
        if (!walk_as_team(job, image, image + 1, &all)) return;
    }
    __global uchar *own = job->memories[CLQ_WORKSPACE];
    NOT_UNROLLED for (int turn = 0; turn < open; turn++) {
        const int number = (group + turn) % open;
        join_open_team(&all, counters, number, patience);
        const int host = (int)all.tickets[OPEN_HOST] - 1;
        FENCE_ACROSS_GROUPS();
        job->memories[CLQ_WORKSPACE] = own + (host - group) * workspace_size;
        if (host >= 0 && !walk_as_team(job, batch - 1 - number, batch - number, &all)) return;
    }
}

/* `sizes` is the count of layers, the batch, the open teams or CLQ_ONE_TEAM, and the patience. */
KERNEL run(INPUT(uchar, table), INPUT(uchar, constants), int4 sizes, OUTPUT(uchar, workspaces),
           long workspace_size, COUNTER counters, OUTPUT(uchar, first), OUTPUT(uchar, second),
           OUTPUT(uchar, third), OUTPUT(uchar, fourth), OUTPUT(uchar, fifth),
           OUTPUT(uchar, sixth)) {
    const int groups = get_num_groups(0), group = get_group_id(0);
    const bool is_team = sizes.z == CLQ_ONE_TEAM;
    const long own = (is_team ? 0 : group) * workspace_size + CLQ_CHAIN_SLACK;
    chain job = {(layer_row)TENSOR(table),
                 TENSOR(constants),
                 {TENSOR(workspaces) + own, TENSOR(first), TENSOR(second), TENSOR(third),
                  TENSOR(fourth), TENSOR(fifth), TENSOR(sixth)},
                 sizes.x};
    if (is_team) {
        team all;
        join_team(&all, counters, groups, group, sizes.w);
        walk_as_team(&job, 0, sizes.y, &all);
    } else {
        walk_alone(&job, sizes.y, sizes.z, sizes.w, counters, group, workspace_size);
    }
    leave_team(counters, groups, is_team ? groups : sizes.z);
}
