#include "ops/common/schedules.h"

#include <assert.h>

#include "plan/segments.h"

int64_t clq_tile_count(const clq_product_size *size, int64_t tile_rows, int64_t tile_columns) {
    return size->batches * clq_divide_up(size->rows, tile_rows) *
           clq_divide_up(size->columns, tile_columns);
}

void clq_define_tile(clq_launch *launch, int rows, int columns) {
    clq_define(launch, "TILE_ROWS", rows);
    clq_define(launch, "TILE_COLUMNS", columns);
}

bool clq_item_per_tile(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                       const clq_product_size *size) {
    const int natural = clq_natural_group(plan);
    const int group = plan->hints.local_size ? natural : (int)clq_min(natural, 64);
    launch->any_group = true;
    clq_define_tile(launch, tile->rows, tile->columns);
    clq_define_lanes(plan, launch, clq_lanes_for(tile->columns));
    return clq_plan_launch(
        plan, launch, clq_divide_up(clq_tile_count(size, tile->rows, tile->columns), group), group);
}

bool clq_group_per_tile(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                        const clq_product_size *size) {
    clq_define_tile(launch, tile->rows, tile->columns);
    clq_define_lanes(plan, launch, 4);
    return clq_plan_launch(plan, launch, clq_tile_count(size, tile->rows, tile->columns),
                           tile->group_size);
}

static bool plan_on_cores(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                          const clq_product_size *size, int64_t rows, int64_t columns) {
    const int64_t cores = clq_plan_device(plan)->compute_units;
    const int32_t block[2] = {(int32_t)rows, (int32_t)columns};
    clq_define_tile(launch, tile->rows, tile->columns);
    clq_define_lanes(plan, launch, 16);
    clq_pass(launch, block, sizeof block);
    clq_pass_work_counter(launch);
    return clq_plan_launch(plan, launch, clq_min(clq_tile_count(size, rows, columns), cores), 1);
}

static int64_t even_rows(int most, const clq_product_size *size) {
    return clq_divide_up(size->rows, clq_divide_up(size->rows, most));
}

/* Packing a row or fetching a column costs about as much as multiplying it by an eighth of the
 * largest block. At the end, other cores wait for the one with the last block. */
static double cost_on_cores(const clq_tiling *tile, const clq_product_size *size, int64_t cores,
                            int64_t rows, int64_t columns) {
    const int64_t turns = clq_tile_count(size, rows, columns) + cores - 1;
    const int64_t width = clq_divide_up(size->columns, clq_divide_up(size->columns, columns));
    const int64_t block = (rows + tile->rows / 8) * (width + tile->columns / 8);
    return (double)turns * (double)block;
}

bool clq_blocks_on_cores(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                         const clq_product_size *size) {
    enum { MR = 16, PANEL = 64 };
    clq_chooser chooser = clq_plan_chooser(plan);
    for (int most = tile->rows, tried = 0; most >= 2 * MR; most /= 2) {
        const int rows =
            (int)clq_min(clq_round_up(even_rows(most, size), MR), clq_min(most, size->rows));
        for (int columns = PANEL; rows != tried && columns <= tile->columns &&
                                  columns < 2 * clq_max(size->columns, PANEL);
             columns *= 2) {
            clq_offer(
                &chooser, (clq_choice){rows, columns, 1, 0},
                cost_on_cores(tile, size, clq_plan_device(plan)->compute_units, rows, columns));
        }
        tried = rows;
    }
    assert(chooser.best.rows > 0);
    return plan_on_cores(plan, launch, tile, size, chooser.best.rows, chooser.best.columns);
}

bool clq_squares_on_cores(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                          const clq_product_size *size) {
    const int64_t cores = clq_plan_device(plan)->compute_units;
    int64_t rows = even_rows(tile->rows, size), columns = tile->columns;
    while (clq_max(rows, columns) > 64 && clq_tile_count(size, rows, columns) < 4 * cores) {
        if (rows >= columns) {
            rows = clq_divide_up(rows, 2);
        } else {
            columns /= 2;
        }
    }
    return plan_on_cores(plan, launch, tile, size, rows, columns);
}
