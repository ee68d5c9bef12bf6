#include "ops/tensor_cores.h"

#include <stdlib.h>

#include "plan/segments.h"

/* A choice's form is FEW_ROWS, or a set of the others. */
enum { TWO_TEAMS = 1, BY_CHUNKS = 2, FEW_ROWS = 4 };
enum { STAGE_DEPTH = 128, GROUP_SCRATCH = 256, MOST_FEW_ROWS = 16 };

static const struct {
    int rows, columns;
} TILES[] = {{128, 256}, {128, 192}, {128, 128}, {128, 64}, {128, 32},
             {64, 256},  {64, 128},  {64, 64},   {64, 32}};

static int64_t steps_of(const clq_product_size *size) {
    return clq_divide_up(clq_max(size->depth, 1), STAGE_DEPTH);
}

static double hopper_cost(const clq_product_size *size, int64_t processors, clq_choice choice) {
    const int64_t units = clq_tile_count(size, choice.rows, choice.columns) * choice.splits;
    const double waves = (double)clq_divide_up(units, processors);
    const double area = choice.rows * choice.columns;
    const double step = area / 32 > (choice.rows + choice.columns) * 2.8
                            ? area / 32
                            : (choice.rows + choice.columns) * 2.8;
    const double products = (double)clq_divide_up(steps_of(size), choice.splits) * step;
    const double finish = area * (double)size->result_size / 32 + 500;
    const double unit =
        choice.form & TWO_TEAMS ? (products > finish ? products : finish) : products + finish;
    return (waves - 1) * unit + products + finish +
           (choice.splits > 1 ? 3000 + area * choice.splits / 12 : 0) +
           (choice.form & BY_CHUNKS ? 0 : 1000);
}

/* `forms` has a bit for each that the kernel can take. */
static void offer_tiles(clq_chooser *chooser, const clq_plan *plan, const clq_product_size *size,
                        unsigned forms, int most_splits) {
    static const int SPLITS[] = {1, 2, 3, 4, 6, 8, 16};
    const int64_t processors = clq_plan_device(plan)->compute_units, steps = steps_of(size);
    for (int i = 0; i < CLQ_COUNT(TILES); i++) {
        const int rows = TILES[i].rows, columns = TILES[i].columns;
        const int64_t tiles = clq_tile_count(size, rows, columns);
        if (most_splits == 1 && columns % 64) continue;
        for (const int *splits = SPLITS; splits < SPLITS + CLQ_COUNT(SPLITS); splits++) {
            const bool each_has_work = (*splits - 1) * clq_divide_up(steps, *splits) < steps;
            if (*splits > 1 &&
                (*splits > most_splits ||
                 tiles * *splits > clq_min(processors, CLQ_WORK_COUNTERS / 4) || !each_has_work))
                continue;
            for (int form = 0; form < FEW_ROWS; form++) {
                const bool has_registers = rows * columns <= 128 * 128;
                if (!(forms >> form & 1U) ||
                    (form & TWO_TEAMS && (tiles <= processors || !has_registers)))
                    continue;
                const clq_choice choice = {rows, columns, *splits, form};
                clq_offer(chooser, choice, hopper_cost(size, processors, choice));
            }
        }
    }
}

static void offer_few_rows(clq_chooser *chooser, const clq_product_size *size) {
    if (size->rows > MOST_FEW_ROWS) return;
    const int rows = size->rows <= 8 ? 8 : size->rows <= 16 ? 16 : 32;
    for (int columns = 16; columns <= 32; columns *= 2) {
        for (int warps = 4; warps <= 16; warps *= 2) {
            if (rows * columns > 64 * warps || warps * rows * (columns + 4) * 4 > 48000) continue;
            clq_offer(chooser, (clq_choice){rows, columns, warps, FEW_ROWS},
                      abs(warps - 8) + columns / 16);
        }
    }
}

static bool plan_few_rows(clq_plan *plan, clq_launch *launch, const clq_product_size *size,
                          clq_choice choice) {
    launch->path = "nvidia/few_rows.cl";
    clq_define_tile(launch, choice.rows, choice.columns);
    clq_define_lanes(plan, launch, 2);
    if (getenv("CLQ_X")) clq_text_append(&launch->defines, " %s", getenv("CLQ_X"));
    return clq_plan_launch(plan, launch, clq_tile_count(size, choice.rows, choice.columns),
                           32 * choice.splits);
}

static bool plan_ring(clq_plan *plan, clq_launch *launch, const clq_product_size *size,
                      clq_choice choice) {
    const int teams = choice.form & TWO_TEAMS ? 2 : 1;
    const int64_t units = clq_tile_count(size, choice.rows, choice.columns) * choice.splits;
    const int64_t groups = clq_min(units, clq_plan_device(plan)->compute_units);
    const int64_t parts = choice.splits > 1 ? units * choice.rows * choice.columns * 4 : 0;
    const int32_t division[4] = {
        choice.splits, (int32_t)(clq_divide_up(steps_of(size), choice.splits) * STAGE_DEPTH),
        (int32_t)units};
    clq_tensor workspace = clq_vector_of(CLQ_UINT8, groups * GROUP_SCRATCH + parts);
    if (!clq_plan_allocate(plan, &workspace)) return false;
    clq_define_tile(launch, choice.rows, choice.columns);
    clq_define_lanes(plan, launch, 2);
    clq_define(launch, "TEAMS", teams);
    clq_define(launch, "RAGGED", size->ragged);
    clq_define(launch, "GATHERS", (choice.form & BY_CHUNKS) != 0);
    clq_define(launch, "SPLITS_K", choice.splits > 1);
    if (getenv("CLQ_X")) clq_text_append(&launch->defines, " %s", getenv("CLQ_X"));
    clq_pass_buffer(launch, &workspace);
    clq_pass_work_counter(launch);
    clq_pass(launch, division, sizeof division);
    return clq_plan_launch(plan, launch, groups, 128 + teams * choice.rows * 2);
}

bool clq_ampere_codes(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                      const clq_product_size *size) {
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_few_rows(&chooser, size);
    return chooser.best.rows ? plan_few_rows(plan, launch, size, chooser.best)
                             : clq_group_per_tile(plan, launch, tile, size);
}

bool clq_hopper_codes(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                      const clq_product_size *size) {
    (void)tile;
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_few_rows(&chooser, size);
    offer_tiles(&chooser, plan, size, 3, 16);
    return (chooser.best.form == FEW_ROWS ? plan_few_rows : plan_ring)(plan, launch, size,
                                                                       chooser.best);
}

bool clq_hopper_patches(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                        const clq_product_size *size) {
    (void)tile;
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_tiles(&chooser, plan, size, 1U << BY_CHUNKS | 1U << (BY_CHUNKS | TWO_TEAMS), 16);

    return plan_ring(plan, launch, size, chooser.best);
}

bool clq_hopper_halves(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                       const clq_product_size *size) {
    (void)tile;
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_tiles(&chooser, plan, size, 1U | 1U << TWO_TEAMS, 1);
    return plan_ring(plan, launch, size, chooser.best);
}
