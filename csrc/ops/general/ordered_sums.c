/* A float convolution whose sums have a stated order, and so the same bits on every device.
 *
 *   result[n, p, f] = bias[f] + sum over k of x[n, starts[p] + terms[k, 0] + shifts[f]] * w[k, f]
 *
 * Products are added to a run in the order of k, with one rounding if `fuses`. Where terms[k, 1] is
 * 1 the run is added to a part, and where it is 2 that part is then added to the total too. The
 * last term has a 2, and with `fuses` no other has. If an index is beyond its image, that
 * place reads other elements of it. */
#include "ops/general/general.h"

enum { X, W, BIAS, STARTS, TERMS, SHIFTS };
enum { PLACES = 4, TILE_FILTERS = 64 };

/* Of a CPU's blocks. Each count of places is a multiple of both heights of its micro-tiles. */
enum { BLOCK_PLACES = 192, FEWEST_PLACES = 24, BLOCK_FILTERS = 128, BLOCKS_FOR_A_CORE = 4 };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *x = &operands[X].shape, *w = &operands[W].shape;
    if (x->ndim != 2 || w->ndim != 2 || operands[STARTS].shape.ndim != 1 || x->size[1] < 1 ||
        x->size[1] > INT32_MAX || w->size[0] < 1) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "x must be [N, 1 to 2**31 - 1], w [K from 1, F], and starts [P]");
    }
    const clq_shape filters = {1, {w->size[1]}};
    if (!clq_has_shape(&operands[TERMS], (clq_shape){2, {w->size[0], 2}}) ||
        !clq_has_shape(&operands[BIAS], filters) ||
        (clq_is_given(&operands[SHIFTS]) && !clq_has_shape(&operands[SHIFTS], filters))) {
        return clq_fail(status, CLQ_VALUE_ERROR, "terms must be [K, 2], and bias and shifts [F]");
    }
    const clq_shape shape = {3, {x->size[0], operands[STARTS].shape.size[0], w->size[1]}};
    results[0] = clq_tensor_of(CLQ_FLOAT32, &shape);
    return true;
}

static void pass_sizes(clq_launch *launch, const clq_tensor *operands, const clq_shape *shape) {
    clq_pass_long(launch, operands[X].shape.size[1]);
    clq_pass_long(launch, shape->size[1]);
    clq_pass_long(launch, operands[W].shape.size[0]);
    clq_pass_long(launch, clq_shape_product(shape, 0, 2));
}

static clq_launch fused_launch(const char *path, const clq_tensor *operands,
                               const clq_tensor *result) {
    clq_launch launch = {.path = path};
    for (int i = X; i <= TERMS; i++) clq_pass_tensor(&launch, &operands[i]);
    clq_pass_tensor(&launch, result);
    pass_sizes(&launch, operands, &result->shape);
    clq_pass_long(&launch, result->shape.size[2]);
    return launch;
}

static bool plan_blocks(clq_plan *plan, const clq_tensor *operands, const clq_tensor *result) {
    const int64_t all = clq_shape_product(&result->shape, 0, 2);
    const int64_t across = clq_divide_up(result->shape.size[2], BLOCK_FILTERS);
    const int64_t wanted = (int64_t)BLOCKS_FOR_A_CORE * clq_plan_device(plan)->compute_units;
    const int64_t down = clq_max(clq_divide_up(all, BLOCK_PLACES), clq_divide_up(wanted, across));
    const int64_t places = clq_round_up(clq_divide_up(all, down), FEWEST_PLACES);
    clq_launch launch = fused_launch("general/ordered_blocks.cl", operands, result);
    clq_define_lanes(plan, &launch, 16);
    clq_define(&launch, "BLOCK_PLACES", BLOCK_PLACES);
    clq_define(&launch, "BLOCK_FILTERS", BLOCK_FILTERS);
    clq_pass_long(&launch, places);
    return clq_plan_launch(plan, &launch, clq_divide_up(all, places) * across, 1);
}

static bool plan_tiles(clq_plan *plan, const clq_tensor *operands, const clq_tensor *result) {
    const clq_shape *shape = &result->shape;
    const int group = clq_natural_group(plan);
    clq_launch launch = fused_launch("general/ordered_tiles.cl", operands, result);
    launch.any_group = true;
    const int64_t down = clq_divide_up(clq_shape_product(shape, 0, 2), group / 2);
    return clq_plan_launch(plan, &launch, down * clq_divide_up(shape->size[2], TILE_FILTERS),
                           group);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *shape = &results[0].shape;
    const int64_t fuses = arguments->options[0].integer;
    const int group = clq_natural_group(plan);
    const bool is_plain = fuses && !clq_is_given(&operands[SHIFTS]);
    if (is_plain && group == 1 && clq_plans_for_cpu(plan))
        return plan_blocks(plan, operands, results);
    if (is_plain && (group == 64 || group == 128 || group == 256))
        return plan_tiles(plan, operands, results);
    clq_launch launch = {.path = "general/ordered_sums.cl"};
    clq_define(&launch, "PLACES", PLACES);
    for (int i = X; i <= SHIFTS; i++) clq_pass_tensor(&launch, &operands[i]);
    clq_pass_tensor(&launch, results);
    clq_pass_long(&launch, fuses);
    pass_sizes(&launch, operands, shape);
    const int64_t rows = clq_divide_up(clq_shape_product(shape, 0, 2), PLACES);
    return clq_plan_rows(plan, &launch, rows, shape->size[2]);
}

const clq_operator clq_op_ordered_sums = {
    .name = "ordered_sums",
    .operands =
        {
            {"x", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"w", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"bias", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"starts", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"terms", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"shifts", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
        },
    .options = {CLQ_INTEGER_OPTION("fuses")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
};
