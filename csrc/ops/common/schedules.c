#include "ops/common/schedules.h"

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

bool clq_squares_on_cores(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                          const clq_product_size *size) {
    const int64_t cores = clq_plan_device(plan)->compute_units;
    int64_t rows = clq_divide_up(size->rows, clq_divide_up(size->rows, tile->rows));
    int64_t columns = tile->columns;
    while (clq_max(rows, columns) > 64 && clq_tile_count(size, rows, columns) < 4 * cores) {
        if (rows >= columns) {
            rows = clq_divide_up(rows, 2);
        } else {
            columns /= 2;
        }
    }
    const int32_t block[2] = {(int32_t)rows, (int32_t)columns};
    clq_define_tile(launch, tile->rows, tile->columns);
    clq_define_lanes(plan, launch, 16);
    clq_pass(launch, block, sizeof block);
    clq_pass_work_counter(launch);
    return clq_plan_launch(plan, launch, clq_min(clq_tile_count(size, rows, columns), cores), 1);
}
