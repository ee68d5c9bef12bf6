/* Costs are in cycles, and were fitted to timings of every choice on an H100. */
#include "ops/common/tensor_cores.h"

#include <string.h>

#include "plan/segments.h"

/* Tuning files hold these as a choice's form. For FEW_ROWS, its split_k is a group's warps.
 * CLUSTERED and OVERLAPPING are added to another form. */
enum { ONE_CONSUMER, PING_PONG, FEW_ROWS, DEFERRING, CLUSTERED = 4, OVERLAPPING = 8 };
enum { SLOT_DEPTH = 128, GROUP_SCRATCH = 384, WARP = 32, SECTOR = 32 };

static double larger(double a, double b) { return a > b ? a : b; }

static int64_t steps_of(const clq_product_size *size) {
    return clq_divide_up(clq_max(size->depth, 1), SLOT_DEPTH);
}

static int cluster_of(clq_choice choice) { return choice.form & CLUSTERED ? 2 : 1; }
static int overlap_of(clq_choice choice) { return choice.form & OVERLAPPING ? SECTOR / 4 : 0; }
static bool has_form(clq_choice choice, int form) { return choice.form % CLUSTERED == form; }

static int64_t units_of(const clq_product_size *size, clq_choice choice) {
    const int64_t cluster = cluster_of(choice);
    return clq_tile_count(size, cluster * choice.rows, choice.columns - overlap_of(choice)) *
           cluster * choice.split_k;
}

/* A step is bound by the tensor cores, or by L2, which all busy groups share. */
static double ring_cost(const clq_product_size *size, int64_t processors, clq_choice choice) {
    const int64_t units = units_of(size, choice), waves = clq_divide_up(units, processors);
    const double area = choice.rows * choice.columns;
    const double busy = (double)clq_min(units, processors) / (double)processors;
    const double lines = choice.rows + (double)choice.columns / cluster_of(choice);
    const double step = larger(area / 32 + 140, lines * (1.3 + 0.84 * busy));
    const double products =
        (double)clq_divide_up(steps_of(size), choice.split_k) * (step + 130 * size->implicit_gemm);
    const double finish = 970 + area * (0.1 + 0.0054 * (double)size->result_size) +
                          (overlap_of(choice) ? 8 : 15) * choice.rows * size->ragged;
    const double hidden = has_form(choice, DEFERRING)                    ? 0.2
                          : has_form(choice, PING_PONG) && !size->ragged ? 0.36
                                                                         : 0;
    const double overlap = hidden * (products + finish - larger(products, finish));
    const double reduction = choice.split_k > 1 ? 8400 + 0.074 * area * choice.split_k : 0;
    const double cost =
        (double)waves * (products + finish) - (double)(waves - 1) * overlap + reduction;
    return cluster_of(choice) > 1 ? 0.98 * cost + 400 : cost;
}

/* Floats have no split-K. A lone warpgroup with a wide tile leaves the tensor cores idle while it
 * promotes, and the narrowest tiles pay only while most multiprocessors are free. A cluster gains
 * most where it holds all the rows, so that b is fetched once. */
static double float_cost(const clq_product_size *size, int64_t processors, clq_choice choice) {
    double cost = ring_cost(size, processors, choice);
    if (size->promoted_tiles && choice.rows == 64 && choice.columns > 128) cost *= 1.5;
    if (choice.columns == 32 && 2 * units_of(size, choice) > processors) cost *= 1.3;
    if (cluster_of(choice) == 1) return cost;
    return size->rows <= 128 ? 0.96 * cost : 1.01 * cost + 500;
}

/* Each warp of a split-K tile needs a counter. */
static bool can_split_k(const clq_product_size *size, int64_t processors, clq_choice choice) {
    const int64_t steps = steps_of(size);
    return units_of(size, choice) <= clq_min(processors, CLQ_WORK_COUNTERS / 4) &&
           (choice.split_k - 1) * clq_divide_up(steps, choice.split_k) < steps;
}

static bool suits(const clq_plan *plan, const clq_product_size *size, clq_choice choice) {
    enum { LARGEST_PING_PONG_TILE = 128 * 128 };
    const int64_t processors = clq_plan_device(plan)->compute_units;
    const bool has_waves = units_of(size, choice) > processors;
    if (size->promoted_tiles && (!(size->promoted_tiles >> choice.columns / 64 & 1) ||
                                 overlap_of(choice) || !has_form(choice, ONE_CONSUMER)))
        return false;
    /* Sixteen warps have too few registers for planes as well as sums. */
    if (size->has_planes && (overlap_of(choice) || has_form(choice, DEFERRING) ||
                             (has_form(choice, PING_PONG) && choice.rows == 128)))
        return false;
    if (cluster_of(choice) > 1 &&
        (!clq_plan_may_form_clusters(plan) || size->implicit_gemm || size->rows <= choice.rows)) {
        return false;
    }
    if (overlap_of(choice))
        return has_waves && size->ragged && size->result_size == 4 && choice.rows == 128 &&
               choice.columns >= 192 && !size->implicit_gemm;
    if (has_form(choice, PING_PONG))
        return has_waves && choice.rows * choice.columns <= LARGEST_PING_PONG_TILE;
    if (has_form(choice, DEFERRING))
        return has_waves && choice.rows == 128 && choice.columns == 256 && size->result_size == 4 &&
               !size->ragged && !size->implicit_gemm;
    return true;
}

static void offer_rings(clq_chooser *chooser, const clq_plan *plan, const clq_product_size *size,
                        bool of_codes) {
    static const int COLUMNS[] = {256, 192, 128, 64, 32};
    static const int FORMS[] = {PING_PONG,
                                ONE_CONSUMER,
                                DEFERRING,
                                PING_PONG + CLUSTERED,
                                ONE_CONSUMER + CLUSTERED,
                                DEFERRING + CLUSTERED,
                                OVERLAPPING,
                                OVERLAPPING + CLUSTERED};
    enum { LARGEST_SPLIT_K = 32 };
    const int64_t processors = clq_plan_device(plan)->compute_units;
    for (int rows = 128; rows >= 64; rows /= 2) {
        for (int i = 0; i < CLQ_COUNT(COLUMNS) - size->b_by_rows; i++) {
            for (int form = 0; form < CLQ_COUNT(FORMS); form++) {
                const clq_choice whole = {rows, COLUMNS[i], 1, FORMS[form]};
                if (suits(plan, size, whole))
                    clq_offer(chooser, whole,
                              (of_codes ? ring_cost : float_cost)(size, processors, whole));
            }
            clq_choice choice = {rows, COLUMNS[i], 1, ONE_CONSUMER};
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

bool clq_follows_maker_of_a(const clq_plan *plan) {
    if (plan->step_count == 0) return false;
    const clq_step *last = &plan->steps[plan->step_count - 1];
    const char *path = last->kind == CLQ_LAUNCH_STEP ? last->launch.program->path : "";
    return strcmp(path, "quantize/rows.cl") == 0 || strcmp(path, "matmul/pad_rows.cl") == 0 ||
           strcmp(path, "matmul/split_planes.cl") == 0;
}

static bool plan_ring(clq_plan *plan, clq_launch *launch, const clq_product_size *size,
                      clq_choice choice) {
    const int consumers = has_form(choice, PING_PONG) ? 2 : 1, cluster = cluster_of(choice);
    const int64_t units = units_of(size, choice);
    const int64_t groups = clq_min(units, clq_plan_device(plan)->compute_units) / cluster * cluster;
    const int64_t partials = choice.split_k > 1 ? units * choice.rows * choice.columns * 4 : 0;
    const int64_t slice_depth = clq_divide_up(steps_of(size), choice.split_k) * SLOT_DEPTH;
    const int32_t division[4] = {choice.split_k, (int32_t)slice_depth, (int32_t)units,
                                 clq_follows_maker_of_a(plan)};
    clq_tensor workspace = clq_vector_of(CLQ_UINT8, groups * GROUP_SCRATCH + partials);
    if (!clq_plan_allocate(plan, &workspace)) return false;
    clq_define_tile(launch, choice.rows, choice.columns);
    clq_define_lanes(plan, launch, 2);
    clq_define(launch, "CONSUMERS", consumers);
    clq_define(launch, "CLUSTER", cluster);
    clq_define(launch, "DEFERS", has_form(choice, DEFERRING));
    clq_define(launch, "OVERLAP", overlap_of(choice));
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

/* Long rows that start on half a sector count as ragged where storing them is most of the work. */
static clq_product_size as_stored(clq_product_size size) {
    enum { LONG_ROW = 256, SHORT_DEPTH = 1536 };
    size.ragged |= size.result_size == 4 && size.columns * 4 % SECTOR != 0 &&
                   size.columns > LONG_ROW && size.depth <= SHORT_DEPTH;
    return size;
}

bool clq_hopper_codes(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                      const clq_product_size *size) {
    (void)tile;
    const clq_product_size stored = as_stored(*size);
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_few_rows(&chooser, plan, size);
    offer_rings(&chooser, plan, &stored, true);
    return (chooser.best.form == FEW_ROWS ? plan_few_rows : plan_ring)(plan, launch, &stored,
                                                                       chooser.best);
}

bool clq_hopper_halves(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                       const clq_product_size *size) {
    (void)tile;
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_rings(&chooser, plan, size, false);
    return plan_ring(plan, launch, size, chooser.best);
}
