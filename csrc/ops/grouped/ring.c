/* A choice's split_k is the warps that share columns, and its form is the groups that share a
 * multiprocessor. Costs are in cycles, and were fitted to timings on an H100. */
#include "ops/grouped/ring.h"

#include "ops/common/schedules.h"

enum { SPAN = 128, WARP = 32, AMPERE_SHARED = 47 * 1024, HOPPER_SHARED = 222 * 1024 };

static clq_product_size size_of(const clq_grouped_case *job) {
    return (clq_product_size){.batches = 1, .rows = job->rows, .columns = job->columns};
}

/* The sums of codes that warps hand over in each step, for each row and column. */
static int handed_over(const clq_grouped_case *job, clq_choice choice) {
    if (job->input != CLQ_INT8 || choice.split_k == 1) return 0;
    return choice.split_k * (int)clq_divide_up(SPAN, job->group_size);
}

/* With two ring slots, which is the least that the kernel runs with. */
static int shared_size(const clq_grouped_case *job, clq_choice choice) {
    const int depth = choice.split_k * SPAN;
    return 2 * (choice.columns * (depth * job->weights.element->bits / 8 + 16) +
                choice.rows * (depth + 16) * clq_dtypes[job->input].size +
                handed_over(job, choice) * (choice.rows + 1) * (choice.columns + 4) * 4);
}

/* For each 128 values of k. */
static void offer(clq_chooser *chooser, const clq_plan *plan, const clq_grouped_case *job,
                  clq_choice choice) {
    const clq_product_size size = size_of(job);
    const int warps = choice.columns / WARP * choice.split_k;
    const int64_t turns = clq_divide_up(clq_tile_count(&size, choice.rows, choice.columns),
                                        clq_plan_device(plan)->compute_units);
    const int64_t together = clq_min(turns, choice.form);
    const int64_t slot =
        250 + together * (clq_divide_up(warps, 4) * (250 + 10 * choice.rows) +
                          (int64_t)4 * choice.rows * choice.split_k +
                          handed_over(job, choice) * choice.rows * choice.columns / 16);
    const double gain = choice.form == 2 ? 0.88 : 1; /* even if a group is alone */
    clq_offer(chooser, choice,
              gain * (double)(clq_divide_up(turns, together) * slot) / choice.split_k);
}

/* Its groups are small, so that two to four fit a multiprocessor. */
static void offer_ampere_tile(clq_chooser *chooser, const clq_plan *plan,
                              const clq_grouped_case *job, int rows, int across) {
    for (int deep = 1; deep * across <= 8; deep *= 2) {
        const clq_choice choice = {rows, WARP * across, deep, 2};
        if (shared_size(job, choice) <= AMPERE_SHARED) offer(chooser, plan, job, choice);
    }
}

/* With 16 warps to a multiprocessor, each has registers for only 16 rows. The largest ring slots
 * are left out for every type, since the costs were not fitted to them. */
static bool suits_hopper(const clq_grouped_case *job, clq_choice choice) {
    const int warps = choice.columns / WARP * choice.split_k;
    const int largest_slot = choice.split_k * (128 * choice.columns + 256 * choice.rows) + 6144;
    return (warps * choice.form <= 8 || choice.rows <= 16) &&
           clq_max((int64_t)2 * largest_slot, shared_size(job, choice)) * choice.form <=
               HOPPER_SHARED;
}

static void offer_hopper_tile(clq_chooser *chooser, const clq_plan *plan,
                              const clq_grouped_case *job, int rows, int across) {
    const int columns = WARP * across;
    const clq_choice choices[] = {{rows, columns, 8 / across, 1},
                                  {rows, columns, 8 / across, 2},
                                  {rows, columns, 16 / across, 1},
                                  {rows, columns, 1, 1},
                                  {rows, columns, 1, 2}};
    const int count = job->input == CLQ_INT8 && across < 8 ? CLQ_COUNT(choices) : 3;
    for (int i = 0; i < count; i++) {
        if (suits_hopper(job, choices[i])) offer(chooser, plan, job, choices[i]);
    }
}

static bool plan_ring(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job,
                      bool on_hopper) {
    clq_chooser chooser = clq_plan_chooser(plan);
    for (int rows = 8; rows <= 64 && rows < 2 * clq_max(job->rows, 8); rows *= 2) {
        for (int across = 1; across <= 8; across *= 2)
            (on_hopper ? offer_hopper_tile : offer_ampere_tile)(&chooser, plan, job, rows, across);
    }
    const clq_choice best = chooser.best;
    const clq_product_size size = size_of(job);
    if (on_hopper) clq_define(launch, "RESIDENT", best.form);
    clq_define(launch, "ZERO_POINTS", job->has_zero_points);
    return clq_group_per_tile(
        plan, launch, &(clq_tiling){best.rows, best.columns, best.columns * best.split_k}, &size);
}

bool clq_plan_ampere_ring(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job) {
    return plan_ring(plan, launch, job, false);
}

bool clq_plan_hopper_ring(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job) {
    return plan_ring(plan, launch, job, true);
}
