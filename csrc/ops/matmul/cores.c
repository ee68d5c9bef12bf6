#include "ops/matmul/cores.h"

#include <assert.h>

#include "base/system.h"
#include "plan/segments.h"

enum { PANEL = 64, LINE = 64, MOST_CORES = CLQ_WORK_COUNTERS / 2 - 1 };
enum { FEWEST_ROWS = 24, SHALLOWEST = 512 };

/* In cycles, and in bytes a cycle. */
static const double BLOCK_CYCLES = 200, SLICE_CYCLES = 100, MEETING_CYCLES = 2000;
static const double ROW_BYTES = 4, WEIGHT_BYTES = 6, SUM_BYTES = 16;

typedef struct {
    int64_t rows, columns;
    int64_t depth; /* of a slice; 0 if the block does not fit */
    bool is_whole; /* one slice takes in all of k */
} block;

static int core_bytes(const clq_core_kernel *kernel) { return kernel->code_bytes / 2 * 3; }

/* The driver's threads hold a core's bytes on their stacks, which `ulimit -s` may have cut. */
static clq_core_kernel within_a_stack(clq_core_kernel kernel) {
    enum { OTHER_FRAMES = 384 << 10, ALWAYS_THERE = 144 << 10 };
    const int64_t room = clq_max((clq_usual_stack_size() - OTHER_FRAMES) / 3 * 2, ALWAYS_THERE);
    kernel.code_bytes = (int)clq_min(kernel.code_bytes, room);
    return kernel;
}

static int64_t padded_depth(const clq_product_size *size) {
    return clq_round_up(clq_max(size->depth, 1), LINE);
}

/* An odd count of lines spreads the rows over a cache's sets. One is spare, for overlong copies. */
static int64_t pitch_of(int64_t depth) { return ((depth / LINE + 1) | 1) * LINE; }

static block block_of(const clq_core_kernel *kernel, const clq_product_size *size, int64_t rows,
                      int64_t columns) {
    const int64_t depth = padded_depth(size), padded_rows = clq_round_up(rows, kernel->micro_rows);
    const int64_t for_codes = kernel->code_bytes / padded_rows;
    if (depth <= kernel->deepest && pitch_of(depth) <= for_codes)
        return (block){rows, columns, depth, true};
    const int64_t beside_sums = (core_bytes(kernel) - 4 * PANEL) / padded_rows - 4 * columns;
    const int64_t room = (clq_min(for_codes, beside_sums) / LINE - 2) * LINE;
    if (room < clq_min(kernel->deepest, SHALLOWEST)) return (block){rows, columns, 0, false};
    const int64_t slices = clq_divide_up(depth, clq_min(room, kernel->deepest));
    return (block){rows, columns, clq_round_up(clq_divide_up(depth, slices), LINE), false};
}

static double cycles_to_fetch(const clq_product_size *size, block each) {
    const int64_t depth = padded_depth(size);
    return (double)(each.rows * depth) / ROW_BYTES +
           (double)clq_divide_up(depth, each.depth) * SLICE_CYCLES;
}

/* Weights stream in while products are made, and best if slices go round two to four panels. */
static double cycles_to_multiply(const clq_core_kernel *kernel, const clq_product_size *size,
                                 block each) {
    const int64_t depth = padded_depth(size), across = clq_divide_up(size->columns, each.columns);
    const double width = (double)clq_round_up(size->columns, PANEL) / (double)across;
    const double products = (double)(each.rows * depth) * width / kernel->products;
    const bool streams_well = each.is_whole || (each.columns > PANEL && each.columns / PANEL <= 4);
    const double weights = (double)depth * width / WEIGHT_BYTES * (streams_well ? 1 : 1.15);
    const int64_t later_slices = (depth - 1) / each.depth;
    const double sums = (double)(each.rows * 4 * later_slices) * width / SUM_BYTES;
    const double longer = products > weights ? products : weights;
    return BLOCK_CYCLES + sums + longer + (products + weights - longer) / 4;
}

/* At the end, other cores wait for the one with the last block. */
static double cost_of(const clq_core_kernel *kernel, const clq_product_size *size, int64_t cores,
                      block each) {
    const int64_t blocks = clq_tile_count(size, each.rows, each.columns);
    const int64_t across = clq_divide_up(size->columns, each.columns);
    const int64_t turns = clq_divide_up(blocks, cores);
    const int64_t fetches = each.is_whole ? clq_divide_up(turns, across) : turns;
    const double multiplying = cycles_to_multiply(kernel, size, each);
    const double meeting = clq_min(blocks, cores) > 1 ? MEETING_CYCLES + multiplying / 4 : 0;
    return (double)turns * multiplying + (double)fetches * cycles_to_fetch(size, each) + meeting;
}

/* As even as they can be, in whole micro-tiles. */
static int64_t rows_within(const clq_core_kernel *kernel, const clq_product_size *size, int most) {
    const int64_t limit = clq_max(most / kernel->micro_rows, 1) * kernel->micro_rows;
    const int64_t even = clq_divide_up(size->rows, clq_divide_up(size->rows, limit));
    return clq_min(clq_round_up(even, kernel->micro_rows), size->rows);
}

/* All of it, three quarters, a half, three eighths, and so on. */
static int part_of(int whole, int step) { return whole * (4 - step % 2) / 4 >> step / 2; }

static void offer_widths(clq_chooser *chooser, const clq_tiling *tile,
                         const clq_core_kernel *kernel, const clq_product_size *size, int64_t cores,
                         int64_t rows) {
    for (int step = 0; part_of(tile->columns, step) >= PANEL; step++) {
        const int columns = part_of(tile->columns, step);
        const bool narrower_will_do = columns > PANEL && part_of(tile->columns, step + 1) >=
                                                             clq_round_up(size->columns, PANEL);
        if (columns % PANEL || narrower_will_do) continue;
        const block each = block_of(kernel, size, rows, columns);
        if (each.depth)
            clq_offer(chooser, (clq_choice){(int)rows, columns, 1, 0},
                      cost_of(kernel, size, cores, each));
    }
}

static block chosen_block(clq_plan *plan, const clq_tiling *tile, const clq_core_kernel *kernel,
                          const clq_product_size *size, int64_t cores) {
    clq_chooser chooser = clq_plan_chooser(plan);
    int64_t tried = 0;
    for (int step = 0; part_of(tile->rows, step) >= FEWEST_ROWS; step++) {
        const int64_t rows = rows_within(kernel, size, part_of(tile->rows, step));
        if (rows != tried) offer_widths(&chooser, tile, kernel, size, cores, rows);
        tried = rows;
    }
    assert(chooser.best.rows > 0);
    return block_of(kernel, size, chooser.best.rows, chooser.best.columns);
}

bool clq_blocks_on_cores(clq_plan *plan, clq_launch *launch, const clq_tiling *tile,
                         const clq_core_kernel *wanted, const clq_product_size *size) {
    const clq_core_kernel fitted = within_a_stack(*wanted), *kernel = &fitted;
    const int64_t cores = clq_min(clq_plan_device(plan)->compute_units, MOST_CORES);
    const block each = chosen_block(plan, tile, kernel, size, cores);
    assert(each.depth);
    const double fetch = each.is_whole ? cycles_to_fetch(size, each) : 0;
    const int32_t sizes[4] = {(int32_t)each.rows, (int32_t)each.columns, (int32_t)each.depth,
                              1 + (int32_t)(2 * fetch / cycles_to_multiply(kernel, size, each))};
    const int32_t pitch = (int32_t)pitch_of(each.depth) / 4;
    clq_define_tile(launch, tile->rows, tile->columns);
    clq_define(launch, "CORE_BYTES", core_bytes(kernel));
    clq_define_lanes(plan, launch, 16);
    clq_pass(launch, sizes, sizeof sizes);
    clq_pass(launch, &pitch, sizeof pitch);
    clq_pass_work_counter(launch);
    const int64_t blocks = clq_tile_count(size, each.rows, each.columns);
    return clq_plan_launch(plan, launch, clq_min(blocks, cores), 1);
}
