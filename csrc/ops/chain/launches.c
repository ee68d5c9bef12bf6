#include "ops/chain/launches.h"

#include <stdlib.h>

#include "base/arena.h"
#include "ops/chain/schedule.h"
#include "ops/matmul/weights.h"
#include "plan/copy.h"
#include "plan/segments.h"

/* Cores fetch lines in pairs, so their workspaces lie at least that far apart. */
enum { ALIGNMENT = 64, APART = 128 };

static const double CYCLES_IN_A_NANOSECOND = 8;

/* Gives the size of one workspace, or -1. */
static int64_t place_images(clq_chain *chain) {
    clq_block *blocks = calloc((size_t)chain->link_count, sizeof *blocks);
    if (!blocks) return -1;
    for (int i = 0; i < chain->link_count; i++) {
        const clq_descriptor *row = &chain->links[i].layer.descriptor;
        const int64_t size = row->result_place.memory ? 0 : clq_image_size(row->result);
        blocks[i] = (clq_block){
            .size = clq_round_up(size, ALIGNMENT), .first = i, .last = chain->links[i].last_reader};
    }
    const int64_t size = clq_lay_out(blocks, chain->link_count, INT64_MAX);
    const bool fits = size >= 0 && size <= INT32_MAX - 2 * CLQ_CHAIN_SLACK;
    for (int i = 0; fits && i < chain->link_count; i++) {
        const clq_layer_inputs inputs = chain->links[i].inputs;
        clq_descriptor *row = &chain->links[i].layer.descriptor;
        if (inputs.x != CLQ_NO_IMAGE) row->x_place.offset += (int)blocks[inputs.x].offset;
        if (inputs.other != CLQ_NO_IMAGE)
            row->other_place.offset = (int)blocks[inputs.other].offset;
        if (!row->result_place.memory) row->result_place.offset = (int)blocks[i].offset;
    }
    free(blocks);
    return fits ? clq_round_up(size + 2 * (int64_t)CLQ_CHAIN_SLACK, APART) : -1;
}

/* Gives the layers' constants their places too. */
static bool plan_table(clq_chain *chain, clq_tensor *table, clq_tensor *constants) {
    clq_descriptor *rows = calloc((size_t)chain->link_count, sizeof *rows);
    if (!rows) return clq_out_of_memory(chain->plan->status);
    int64_t lines = 0;
    for (int i = 0; i < chain->link_count; i++) {
        rows[i] = chain->links[i].layer.descriptor;
        rows[i].constants = (int)lines;
        lines += clq_divide_up(chain->links[i].layer.constant_bytes, ALIGNMENT);
    }
    clq_tensor host = clq_vector_of(CLQ_UINT8, chain->link_count * (int64_t)sizeof *rows);
    host.host = (char *)rows;
    *constants = clq_vector_of(CLQ_UINT8, lines * ALIGNMENT);
    const bool ok = clq_plan_snapshot(chain->plan, &host, table) &&
                    (lines == 0 || clq_plan_allocate_derived(chain->plan, constants));
    free(rows);
    return ok;
}

/* A product's [K, N] weights become filters only here, since they may be packed. */
static bool plan_filters(clq_plan *plan, clq_tensor *weights) {
    if (weights->shape.ndim != 2) return true;
    if (!clq_plan_unpacked(plan, weights)) return false;
    *weights = clq_transposed(weights);
    for (int i = 0; i < 2; i++) *weights = clq_with_axis(weights, 1, 1, 0);
    return true;
}

static bool plan_constants(const clq_chain *chain, int number, const clq_tensor *table,
                           const clq_tensor *constants) {
    clq_layer *layer = &chain->links[number].layer;
    if (layer->constant_parts == 0) return true;
    clq_tensor *weights = &layer->sources[CLQ_SOURCE_WEIGHTS];
    if (!plan_filters(chain->plan, weights)) return false;
    const int32_t numbers[4] = {number, layer->constant_parts, clq_sign_bit(weights->dtype)};
    clq_launch launch = {.path = "chain/prepare.cl"};
    clq_define_lanes(chain->plan, &launch, 16);
    clq_pass_bytes(&launch, table);
    clq_pass_bytes(&launch, constants);
    clq_pass(&launch, numbers, sizeof numbers);
    clq_pass_bytes(&launch, weights);
    clq_pass(&launch, &weights->stride[0], 2 * sizeof(int64_t));
    clq_pass(&launch, &weights->stride[2], 2 * sizeof(int64_t));
    for (int i = CLQ_SOURCE_WEIGHTS + 1; i < CLQ_SOURCE_COUNT; i++) {
        clq_tensor *source = &layer->sources[i];
        const clq_shape shape = source->shape;
        if (!clq_plan_parameter(chain->plan, source, &shape)) return false;
        clq_pass_parameter(&launch, source, 0);
    }
    const int64_t groups = clq_min(clq_divide_up(layer->constant_bytes, 1 << 14),
                                   clq_plan_device(chain->plan)->compute_units);
    return clq_plan_launch(chain->plan, &launch, clq_min(groups, layer->constant_parts), 1);
}

bool clq_plan_chain(clq_chain *chain) {
    clq_plan *plan = chain->plan;
    const int64_t size = chain->failed ? -1 : place_images(chain);
    if (size < 0) return clq_out_of_memory(plan->status);
    const clq_chain_schedule schedule = clq_schedule_chain(chain);
    clq_tensor table, constants;
    clq_tensor workspaces =
        clq_vector_of(CLQ_UINT8, size * (schedule.is_team ? 1 : schedule.groups));
    if (!plan_table(chain, &table, &constants) || !clq_plan_allocate(plan, &workspaces))
        return false;
    for (int i = 0; i < chain->link_count; i++) {
        if (!plan_constants(chain, i, &table, &constants)) return false;
    }
    const int32_t numbers[4] = {chain->link_count, (int32_t)chain->batch,
                                schedule.is_team ? CLQ_ONE_TEAM : schedule.open_teams,
                                schedule.patience};
    clq_launch launch = clq_variant_launch(plan, chain->variant);
    launch.role = CLQ_MAIN;
    clq_define_lanes(plan, &launch, 16);
    clq_pass_bytes(&launch, &table);
    clq_pass_bytes(&launch, &constants);
    clq_pass(&launch, numbers, sizeof numbers);
    clq_pass_bytes(&launch, &workspaces);
    clq_pass_long(&launch, size);
    clq_pass_work_counter(&launch);
    for (int i = 0; i < CLQ_CHAIN_MEMORIES; i++) clq_pass_bytes(&launch, &chain->memories[i]);
    plan->duration += (int64_t)(schedule.cycles / CYCLES_IN_A_NANOSECOND);
    return clq_plan_launch(plan, &launch, schedule.groups, 1);
}

bool clq_plan_layer(clq_plan *plan, const clq_variant *variant, const clq_layer *layer,
                    const clq_tensor *result) {
    clq_chain chain = clq_chain_begin(plan, variant, layer);
    const int image =
        clq_chain_add(&chain, layer, (clq_layer_inputs){CLQ_NO_IMAGE, CLQ_NO_IMAGE}, result->dtype);
    clq_chain_deliver(&chain, image, result);
    const bool ok = clq_plan_chain(&chain);
    clq_chain_release(&chain);
    return ok;
}
