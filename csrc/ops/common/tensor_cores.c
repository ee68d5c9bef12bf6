/* Costs are in cycles, and were fitted to timings of every choice on an H100. */
#include "ops/common/tensor_cores.h"

#include "plan/segments.h"

/* Tuning files hold these as a choice's form. For FEW_ROWS, its splits are a group's warps. */
enum { ONE_TEAM, TWO_TEAMS, FEW_ROWS };
enum { STAGE_DEPTH = 128, GROUP_SCRATCH = 256, WARP = 32 };

static double larger(double a, double b) { return a > b ? a : b; }

static int64_t steps_of(const clq_product_size *size) {
    return clq_divide_up(clq_max(size->depth, 1), STAGE_DEPTH);
}

static int64_t units_of(const clq_product_size *size, clq_choice choice) {
    return clq_tile_count(size, choice.rows, choice.columns) * choice.splits;
}

/* A step is bound by the tensor cores, or by the second cache, which all busy groups share. */
static double ring_cost(const clq_product_size *size, int64_t processors, clq_choice choice) {
    const int64_t units = units_of(size, choice), waves = clq_divide_up(units, processors);
    const double area = choice.rows * choice.columns;
    const double busy = (double)clq_min(units, processors) / (double)processors;
    const double step =
        larger(area / 32 + 140, (choice.rows + choice.columns) * (1.3 + 0.84 * busy));
    const double products =
        (double)clq_divide_up(steps_of(size), choice.splits) * (step + 130 * size->gathers);
    const double finish =
        970 + area * (0.1 + 0.0054 * (double)size->result_size) + 15 * choice.rows * size->ragged;
    const double overlap = choice.form == TWO_TEAMS && !size->ragged
                               ? 0.36 * (products + finish - larger(products, finish))
                               : 0;
    const double joining = choice.splits > 1 ? 8400 + 0.074 * area * choice.splits : 0;
    return (double)waves * (products + finish) - (double)(waves - 1) * overlap + joining;
}

/* Each warp of a split tile needs a counter. */
static bool can_split(const clq_product_size *size, int64_t processors, clq_choice choice) {
    const int64_t steps = steps_of(size);
    return units_of(size, choice) <= clq_min(processors, CLQ_WORK_COUNTERS / 4) &&
           (choice.splits - 1) * clq_divide_up(steps, choice.splits) < steps;
}

static void offer_rings(clq_chooser *chooser, const clq_plan *plan, const clq_product_size *size,
                        bool of_codes) {
    static const int COLUMNS[] = {256, 192, 128, 64, 32};
    enum { MOST_SPLITS = 32, LARGEST_TILE_FOR_TEAMS = 128 * 128 };
    const int64_t processors = clq_plan_device(plan)->compute_units;
    for (int rows = 128; rows >= 64; rows /= 2) {
        for (int i = 0; i < CLQ_COUNT(COLUMNS) - !of_codes; i++) {
            clq_choice choice = {rows, COLUMNS[i], 1, ONE_TEAM};
            const clq_choice in_teams = {rows, COLUMNS[i], 1, TWO_TEAMS};
            if (units_of(size, choice) > processors && rows * COLUMNS[i] <= LARGEST_TILE_FOR_TEAMS)
                clq_offer(chooser, in_teams, ring_cost(size, processors, in_teams));
            clq_offer(chooser, choice, ring_cost(size, processors, choice));
            for (choice.splits = 2; of_codes && choice.splits <= MOST_SPLITS; choice.splits *= 2) {
                if (can_split(size, processors, choice))
                    clq_offer(chooser, choice, ring_cost(size, processors, choice));
            }
        }
    }
}

/* Where it can run it is the fastest, so its costs only rank its own choices. They aim at 20 warps
 * to a multiprocessor, and with 16 rows at reading a half as often. */
static void offer_few_rows(clq_chooser *chooser, const clq_plan *plan,
                           const clq_product_size *size) {
    if (size->rows > 16 || size->gathers) return;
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
                           WARP * choice.splits);
}

static bool plan_ring(clq_plan *plan, clq_launch *launch, const clq_product_size *size,
                      clq_choice choice) {
    const int teams = choice.form == TWO_TEAMS ? 2 : 1;
    const int64_t units = units_of(size, choice);
    const int64_t groups = clq_min(units, clq_plan_device(plan)->compute_units);
    const int64_t parts = choice.splits > 1 ? units * choice.rows * choice.columns * 4 : 0;
    const int64_t split_depth = clq_divide_up(steps_of(size), choice.splits) * STAGE_DEPTH;
    const int32_t division[4] = {choice.splits, (int32_t)split_depth, (int32_t)units};
    clq_tensor workspace = clq_vector_of(CLQ_UINT8, groups * GROUP_SCRATCH + parts);
    if (!clq_plan_allocate(plan, &workspace)) return false;
    clq_define_tile(launch, choice.rows, choice.columns);
    clq_define_lanes(plan, launch, 2);
    clq_define(launch, "TEAMS", teams);
    clq_define(launch, "RAGGED", size->ragged);
    clq_define(launch, "GATHERS", size->gathers);
    clq_define(launch, "SPLITS_K", choice.splits > 1);
    clq_pass_buffer(launch, &workspace);
    clq_pass_work_counter(launch);
    clq_pass(launch, division, sizeof division);
    return clq_plan_launch(plan, launch, groups, WARP * (4 + teams * choice.rows / 16));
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

/* For each 128 values of k. A choice's splits are the warps that share columns, and its form is the
 * groups that share a multiprocessor. */
static double grouped_cost(const clq_product_size *size, int64_t processors, clq_choice choice) {
    const int warps = choice.columns / WARP * choice.splits;
    const int64_t turns =
        clq_divide_up(clq_tile_count(size, choice.rows, choice.columns), processors);
    const int64_t together = clq_min(turns, choice.form);
    const int64_t stage = 250 + together * (clq_divide_up(warps, 4) * (250 + 10 * choice.rows) +
                                            (int64_t)4 * choice.rows * choice.splits);
    const double gain = choice.form == 2 ? 0.88 : 1; /* even if a group is alone */
    return gain * (double)(clq_divide_up(turns, together) * stage) / choice.splits;
}

/* With 16 warps to a multiprocessor, each has registers for only 16 rows. */
static bool fits(clq_choice choice) {
    const int warps = choice.columns / WARP * choice.splits;
    const int largest_stage = choice.splits * (128 * choice.columns + 256 * choice.rows) + 6144;
    return (warps * choice.form <= 8 || choice.rows <= 16) &&
           2 * largest_stage * choice.form <= 222 * 1024;
}

static bool plan_grouped(clq_plan *plan, clq_launch *launch, const clq_product_size *size,
                         bool splits_k) {
    static const struct {
        int warps, resident;
    } FORMS[] = {{8, 1}, {8, 2}, {16, 1}};
    clq_chooser chooser = clq_plan_chooser(plan);
    for (int rows = 8; rows <= 64 && rows < 2 * clq_max(size->rows, 8); rows *= 2) {
        for (int across = 1; across <= 8; across *= 2) {
            for (int i = 0; i < CLQ_COUNT(FORMS) - !splits_k; i++) {
                const clq_choice choice = {
                    rows, WARP * across, splits_k ? FORMS[i].warps / across : 1, FORMS[i].resident};
                if (fits(choice))
                    clq_offer(&chooser, choice,
                              grouped_cost(size, clq_plan_device(plan)->compute_units, choice));
            }
        }
    }
    const clq_choice best = chooser.best;
    clq_define(launch, "RESIDENT", best.form);
    return clq_group_per_tile(
        plan, launch, &(clq_tiling){best.rows, best.columns, best.columns * best.splits}, size);
}

bool clq_hopper_grouped_codes(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                              const clq_product_size *size) {
    (void)tile;
    return plan_grouped(plan, launch, size, false);
}

bool clq_hopper_grouped_halves(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                               const clq_product_size *size) {
    (void)tile;
    return plan_grouped(plan, launch, size, true);
}
