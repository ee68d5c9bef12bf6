/* A float convolution whose sums have a stated order, and so the same bits on every device.
 *
 *   result[n, p, f] = bias[f] + sum over k of x[n, starts[p] + terms[k, 0] + shifts[f]] * w[k, f]
 *
 * Products are added to a run in the order of k, with one rounding if `fuses`. Where terms[k, 1] is
 * 1 the run is added to a part, and where it is 2 that part is then added to the total too. The
 * last term has a 2, and with `fuses` no other has. An index beyond an image reads its last
 * element. */
#include "ops/general/general.h"

enum { X, W, BIAS, STARTS, TERMS, SHIFTS };
enum { PLACES = 4, TILE_FILTERS = 64 };

static bool has_shape(const clq_tensor *tensor, clq_shape shape) {
    return clq_shape_equal(&tensor->shape, &shape);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *x = &operands[X].shape, *w = &operands[W].shape;
    if (x->ndim != 2 || w->ndim != 2 || operands[STARTS].shape.ndim != 1 || x->size[1] < 1 ||
        x->size[1] > INT32_MAX || w->size[0] < 1) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "x must be [N, 1 to 2**31 - 1], w [K from 1, F], and starts [P]");
    }
    const clq_shape filters = {1, {w->size[1]}};
    if (!has_shape(&operands[TERMS], (clq_shape){2, {w->size[0], 2}}) ||
        !has_shape(&operands[BIAS], filters) ||
        (clq_is_given(&operands[SHIFTS]) && !has_shape(&operands[SHIFTS], filters))) {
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

static bool plan_tiles(clq_plan *plan, const clq_tensor *operands, const clq_tensor *result) {
    const clq_shape *shape = &result->shape;
    const int group = clq_natural_group(plan);
    clq_launch launch = {.path = "general/ordered_tiles.cl", .any_group = true};
    for (int i = X; i <= TERMS; i++) clq_pass_tensor(&launch, &operands[i]);
    clq_pass_tensor(&launch, result);
    pass_sizes(&launch, operands, shape);
    clq_pass_long(&launch, shape->size[2]);
    const int64_t down = clq_divide_up(clq_shape_product(shape, 0, 2), group / 2);
    return clq_plan_launch(plan, &launch, down * clq_divide_up(shape->size[2], TILE_FILTERS),
                           group);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *shape = &results[0].shape;
    const int64_t fuses = arguments->options[0].integer;
    const int group = clq_natural_group(plan);
    if (fuses && !clq_is_given(&operands[SHIFTS]) && (group == 64 || group == 128 || group == 256))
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
