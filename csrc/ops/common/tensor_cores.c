/* Costs are in cycles, and were fitted to timings of every choice on an H100. */
#include "ops/common/tensor_cores.h"

#include "plan/segments.h"

/* Tuning files hold these as a choice's form. For FEW_ROWS, its split_k is a group's warps. */
enum { ONE_CONSUMER, PING_PONG, FEW_ROWS };
enum { SLOT_DEPTH = 128, GROUP_SCRATCH = 256, WARP = 32 };

static double larger(double a, double b) { return a > b ? a : b; }

static int64_t steps_of(const clq_product_size *size) {
    return clq_divide_up(clq_max(size->depth, 1), SLOT_DEPTH);
}

static int64_t units_of(const clq_product_size *size, clq_choice choice) {
    return clq_tile_count(size, choice.rows, choice.columns) * choice.split_k;
}

/* A step is bound by the tensor cores, or by L2, which all busy groups share. */
static double ring_cost(const clq_product_size *size, int64_t processors, clq_choice choice) {
    const int64_t units = units_of(size, choice), waves = clq_divide_up(units, processors);
    const double area = choice.rows * choice.columns;
    const double busy = (double)clq_min(units, processors) / (double)processors;
    const double step =
        larger(area / 32 + 140, (choice.rows + choice.columns) * (1.3 + 0.84 * busy));
    const double products =
        (double)clq_divide_up(steps_of(size), choice.split_k) * (step + 130 * size->implicit_gemm);
    const double finish =
        970 + area * (0.1 + 0.0054 * (double)size->result_size) + 15 * choice.rows * size->ragged;
    const double overlap = choice.form == PING_PONG && !size->ragged
                               ? 0.36 * (products + finish - larger(products, finish))
                               : 0;
    const double reduction = choice.split_k > 1 ? 8400 + 0.074 * area * choice.split_k : 0;
    return (double)waves * (products + finish) - (double)(waves - 1) * overlap + reduction;
}

/* Each warp of a split-K tile needs a counter. */
static bool can_split_k(const clq_product_size *size, int64_t processors, clq_choice choice) {
    const int64_t steps = steps_of(size);
    return units_of(size, choice) <= clq_min(processors, CLQ_WORK_COUNTERS / 4) &&
           (choice.split_k - 1) * clq_divide_up(steps, choice.split_k) < steps;
}

static void offer_rings(clq_chooser *chooser, const clq_plan *plan, const clq_product_size *size,
                        bool of_codes) {
    static const int COLUMNS[] = {256, 192, 128, 64, 32};
    enum { LARGEST_SPLIT_K = 32, LARGEST_PING_PONG_TILE = 128 * 128 };
    const int64_t processors = clq_plan_device(plan)->compute_units;
    for (int rows = 128; rows >= 64; rows /= 2) {
        for (int i = 0; i < CLQ_COUNT(COLUMNS) - !of_codes; i++) {
            clq_choice choice = {rows, COLUMNS[i], 1, ONE_CONSUMER};
            const clq_choice ping_pong = {rows, COLUMNS[i], 1, PING_PONG};
            if (units_of(size, choice) > processors && rows * COLUMNS[i] <= LARGEST_PING_PONG_TILE)
                clq_offer(chooser, ping_pong, ring_cost(size, processors, ping_pong));
            clq_offer(chooser, choice, ring_cost(size, processors, choice));
            for (choice.split_k = 2; of_codes && choice.split_k <= LARGEST_SPLIT_K;
                 choice.split_k *= 2) {
                if (can_split_k(size, processors, choice))
                    clq_offer(chooser, choice, ring_cost(size, processors, choice));
            }
        }
    }
}

/* Where it can run it is the fastest, so its costs only rank its own choices. They aim at 20 warps
 * to a multiprocessor, and with 16 rows at reading a half as often. */
static void offer_few_rows(clq_chooser *chooser, const clq_plan *plan,
                           const clq_product_size *size) {
    if (size->rows > 16 || size->implicit_gemm) return;
    const int rows = size->rows <= 8 ? 8 : 16;
    const double processors = clq_plan_device(plan)->compute_units;
    const int best_columns =
        rows == 16 && (double)clq_tile_count(size, rows, 32) > processors / 2 ? 32 : 16;
    for (int columns = 16; columns <= 32; columns *= 2) {
        for (int warps = (int)clq_max(4, rows * columns / 64); warps <= 16; warps *= 2) {
            const clq_choice choice = {rows, columns, warps, FEW_ROWS};
            const double share = (double)units_of(size, choice) / (20 * processors);
            clq_offer(chooser, choice,
                      (columns != best_columns) + larger(share - 1, 1 - share) / (share + 1));
        }
    }
}

static bool plan_few_rows(clq_plan *plan, clq_launch *launch, const clq_product_size *size,
                          clq_choice choice) {
    launch->path = "matmul/nvidia/few_rows.cl";
    clq_define_tile(launch, choice.rows, choice.columns);
    clq_define_lanes(plan, launch, 2);
    return clq_plan_launch(plan, launch, clq_tile_count(size, choice.rows, choice.columns),
                           WARP * choice.split_k);
}

static bool plan_ring(clq_plan *plan, clq_launch *launch, const clq_product_size *size,
                      clq_choice choice) {
    const int consumers = choice.form == PING_PONG ? 2 : 1;
    const int64_t units = units_of(size, choice);
    const int64_t groups = clq_min(units, clq_plan_device(plan)->compute_units);
    const int64_t partials = choice.split_k > 1 ? units * choice.rows * choice.columns * 4 : 0;
    const int64_t slice_depth = clq_divide_up(steps_of(size), choice.split_k) * SLOT_DEPTH;
    const int32_t division[4] = {choice.split_k, (int32_t)slice_depth, (int32_t)units};
    clq_tensor workspace = clq_vector_of(CLQ_UINT8, groups * GROUP_SCRATCH + partials);
    if (!clq_plan_allocate(plan, &workspace)) return false;
    clq_define_tile(launch, choice.rows, choice.columns);
    clq_define_lanes(plan, launch, 2);
    clq_define(launch, "CONSUMERS", consumers);
    clq_define(launch, "RAGGED", size->ragged);
    clq_define(launch, "IMPLICIT_GEMM", size->implicit_gemm);
    clq_define(launch, "SPLIT_K", choice.split_k > 1);
    clq_pass_buffer(launch, &workspace);
    clq_pass_work_counter(launch);
    clq_pass(launch, division, sizeof division);
    return clq_plan_launch(plan, launch, groups, WARP * (4 + consumers * choice.rows / 16));
}

bool clq_ampere_codes(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                      const clq_product_size *size) {
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_few_rows(&chooser, plan, size);
    return chooser.best.rows ? plan_few_rows(plan, launch, size, chooser.best)
                             : clq_group_per_tile(plan, launch, tile, size);
}

bool clq_hopper_codes(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                      const clq_product_size *size) {
    (void)tile;
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_few_rows(&chooser, plan, size);
    offer_rings(&chooser, plan, size, true);
    return (chooser.best.form == FEW_ROWS ? plan_few_rows : plan_ring)(plan, launch, size,
                                                                       chooser.best);
}

bool clq_hopper_halves(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                       const clq_product_size *size) {
    (void)tile;
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_rings(&chooser, plan, size, false);
    return plan_ring(plan, launch, size, chooser.best);
}
