/* The rules for CPUs were fitted to timings on an AMD EPYC with AVX-512 VNNI. Those for GPUs are
 * unmeasured, and so take only what is sure to gain. */
#include "ops/common/skinny.h"

#include "plan/copy.h"
#include "plan/segments.h"
#include "plan/variant.h"

enum { TILE_ROWS = 4, FEW_ROWS = 32, MANY_BATCHES = 256 };
static const double LARGE_COPY = 8 << 20;

static int tile_rows_for(const clq_product_size *size) { return size->rows > 1 ? TILE_ROWS : 1; }

static double packed_bytes(const clq_product_size *size, clq_padding padding) {
    return (double)clq_round_up(size->depth, padding.depth) *
           (double)clq_round_up(size->columns, padding.columns);
}

/* Costs are for one matrix, and count the skinny kernel's multiply-adds of a vector. */
static bool codes_on_a_cpu(const clq_product_size *size, clq_padding padding) {
    const double packed = packed_bytes(size, padding);
    const double packed_cost = packed / 2 + (double)size->rows * packed / 128;
    const double skinny_cost = (double)clq_round_up(size->rows, tile_rows_for(size)) *
                               (double)clq_divide_up(size->columns, 16) *
                               (double)(size->depth + 16);
    const bool is_large =
        size->batches >= MANY_BATCHES || (double)size->batches * packed_cost >= 0.5 * LARGE_COPY;
    const bool is_padded = packed >= 2 * (double)size->depth * (double)size->columns;
    return is_large && is_padded && (size->columns == 1 || skinny_cost <= packed_cost);
}

/* An item walks all of k, so there must be many items, and little for each to do unless the variant
 * would give a whole large tile to the same few results. */
static bool tiny_on_a_gpu(const clq_product_size *size, int64_t depth, bool has_small_tiles) {
    const int64_t items = clq_divide_up(size->rows, TILE_ROWS) * clq_divide_up(size->columns, 4);
    if (size->columns <= 8 && depth <= 16 && size->batches * size->rows >= 65536) return true;
    return size->batches >= 1024 &&
           (clq_times(items, depth) <= 128 || (items == 1 && !has_small_tiles));
}

/* A GPU's variant pads a's rows as it does b's columns, unless they are aligned. */
static bool mostly_padding_on_a_gpu(const clq_product_size *size, clq_padding padding) {
    const double rows = (double)size->rows, columns = (double)size->columns;
    const double padded_row = (double)clq_round_up(size->depth, padding.depth);
    const double copies = packed_bytes(size, padding) + (size->depth % 16 ? rows * padded_row : 0);
    const double own =
        (rows + columns) * (double)size->depth + rows * columns * (double)size->result_size;
    return copies >= 4 * own && (double)size->batches * copies >= LARGE_COPY;
}

bool clq_are_skinny_codes(const clq_plan *plan, const clq_product_size *size, clq_padding padding) {
    if (clq_plans_for_cpu(plan)) return codes_on_a_cpu(size, padding);
    const bool on_tensor_cores = plan->variant->needs & (CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA);
    return tiny_on_a_gpu(size, size->depth, on_tensor_cores) ||
           mostly_padding_on_a_gpu(size, padding);
}

bool clq_are_skinny_floats(const clq_plan *plan, const clq_product_size *size) {
    const int64_t depth = size->depth / size->result_size;
    if (!clq_plans_for_cpu(plan)) return tiny_on_a_gpu(size, depth, false);
    const int64_t steps = clq_times(size->batches * clq_max(size->rows, TILE_ROWS), depth);
    return (size->batches >= MANY_BATCHES || steps >= 1 << 19) &&
           size->columns <= (size->rows <= FEW_ROWS ? 32 : 16);
}

/* Each tile would gather its columns anew, so many rows repay a copy of b by rows. */
bool clq_begin_skinny(clq_plan *plan, clq_launch *launch, const clq_product_size *size,
                      const clq_tensor *a, clq_tensor *b, bool by_columns,
                      clq_stored_matrices *stored) {
    if (!clq_plan_matrices(plan, b)) return false;
    if (!by_columns && size->rows > FEW_ROWS && !clq_plan_dense(plan, b, b->dtype)) return false;
    const bool by_rows = !by_columns && clq_is_dense(b);
    const int64_t b_pitch = by_rows ? size->columns * clq_item_size(b) : size->depth;
    *stored = (clq_stored_matrices){a, b, size->depth, b_pitch, size->depth * size->columns};
    clq_define(launch, "B_BY_ROWS", by_rows);
    return true;
}

bool clq_plan_skinny(clq_plan *plan, clq_launch *launch, const clq_product_size *size) {
    const int columns = clq_lanes_for((int)clq_min(size->columns, clq_natural_lanes(plan)));
    return clq_item_per_tile(plan, launch, &(clq_tiling){tile_rows_for(size), columns, 0}, size);
}
