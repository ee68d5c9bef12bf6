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

static __attribute__((noinline)) void run_share(const chain *job, layer_row layer, int image,
                                                int number) {
    const int down = number / layer->column_shares, across = number % layer->column_shares;
    const share own = {address_of(job, &layer->x_place, image),
                       address_of(job, &layer->other_place, image),
                       address_of(job, &layer->result_place, image),
                       job->constants + (long)layer->constants * LINE,
                       boundary(layer->rows, down, layer->row_shares),
                       boundary(layer->rows, down + 1, layer->row_shares),
                       boundary(layer->columns, across, layer->column_shares),
                       boundary(layer->columns, across + 1, layer->column_shares)};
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

INLINE void walk_as_team(const chain *job, int batch, team all) {
    NOT_UNROLLED for (int image = 0; image < batch; image++) {
        NOT_UNROLLED for (layer_row layer = job->table; layer < job->table + job->layers; layer++) {
            const int shares = layer->row_shares * layer->column_shares;
            all.target += shares;
            if (!run_phase(job, &all, layer, image, shares)) return;
            all.phase++;
        }
    }
}

INLINE void walk_alone(const chain *job, int batch, COUNTER counters) {
    for (int image; (image = atomic_inc(counters + ARRIVALS)) < batch;) {
        NOT_UNROLLED for (int i = 0; i < job->layers; i++)
            run_share(job, job->table + i, image, 0);
    }
}

/* `sizes` is the count of layers, the batch, whether the groups are a team, and its patience. */
KERNEL run(INPUT(uchar, table), INPUT(uchar, constants), int4 sizes, OUTPUT(uchar, workspaces),
           long workspace_size, COUNTER counters, OUTPUT(uchar, first), OUTPUT(uchar, second),
           OUTPUT(uchar, third), OUTPUT(uchar, fourth), OUTPUT(uchar, fifth),
           OUTPUT(uchar, sixth)) {
    const int groups = get_num_groups(0), is_team = sizes.z;
    const long own = (is_team ? 0 : get_group_id(0)) * workspace_size + CLQ_CHAIN_SLACK;
    const chain job = {(layer_row)TENSOR(table),
                       TENSOR(constants),
                       {TENSOR(workspaces) + own, TENSOR(first), TENSOR(second), TENSOR(third),
                        TENSOR(fourth), TENSOR(fifth), TENSOR(sixth)},
                       sizes.x};
    if (is_team) {
        walk_as_team(&job, sizes.y, join_team(counters, groups, get_group_id(0), sizes.w));
    } else {
        walk_alone(&job, sizes.y, counters);
    }
    leave_team(counters, groups, is_team);
}
