/* The codes of a float convolution between codes, from estimates of them.
 *
 * An estimate's upper byte is the code as int8. It stands if the estimate is further from every
 * multiple of 256 than margins[f, 0] * norm + margins[f, 1], where the norm is the Euclidean one of
 * the place's codes less their zero point. Otherwise the result is computed in float32:
 *
 *   term c * T + t = (x[n, starts[p] + taps[t] + c] - x_zero_point) * x_scale
 *   weight k       = (w[f, k % L / 16, k / L, k % 16] - filters[f, 1]) * filters[f, 0]
 *
 * Each run of L products is summed in order with fused steps, and then the runs are. The sum plus
 * filters[f, 2] is quantized by a division, with ties to even. Weights beyond the last term must be
 * 0. An index beyond an image reads near its end.
 *
 * kernels/conv/hopper_settle_ties.cl says what `fragments` and `stages` are. */
#include "ops/conv/ties.h"
#include "ops/nn/nn.h"
#include "plan/segments.h"

/* Of kernels/conv/settle_ties.cl. */
enum { MOST_RUNS = 128, MOST_PLACES = 128, MOST_RESULTS = 1 << 24 };
enum { STAGED_SIZE = MOST_TERMS + CHUNK * MOST_RUNS, TILE_RESULTS = 1 << 14 };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_shape *x = &operands[X].shape, *starts = &operands[STARTS].shape;
    const clq_shape *w = &operands[W].shape, *taps = &operands[TAPS].shape;
    const clq_shape *shape = &(clq_shape){3, {x->size[0], starts->size[0], w->size[0]}};
    if (x->ndim != 2 || starts->ndim != 1 || w->ndim != 4 || x->size[1] < 1 ||
        x->size[1] > INT32_MAX || shape->size[1] > INT32_MAX - MOST_PLACES ||
        shape->size[2] > MOST_RESULTS ||
        (clq_is_given(&operands[ESTIMATES]) && !clq_has_shape(&operands[ESTIMATES], *shape)) ||
        !clq_has_shape(&operands[FILTERS], (clq_shape){2, {shape->size[2], 3}}) ||
        !clq_has_shape(&operands[MARGINS], (clq_shape){2, {shape->size[2], 2}})) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "estimates must be [N, P, F up to 2**24], x [N, 1 to 2**31 - 1], starts "
                        "[P], w of four axes, filters [F, 3] and margins [F, 2]");
    }
    const int64_t channels = arguments->options[CHANNELS].integer;
    const int64_t held = clq_shape_product(w, 1, 4);
    if (held < 1 || held > MOST_TERMS || w->size[3] != CHUNK || (w->size[1] & (w->size[1] - 1)) ||
        w->size[2] > MOST_RUNS || taps->ndim != 1 || channels < 1 || taps->size[0] < 1 ||
        clq_times(channels, taps->size[0]) > held || !arguments->options[DTYPE].given) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "w must be [F, a power of two, up to 128, 16], and hold all the terms, of "
                        "which there may be 16384. A dtype must be given");
    }
    results[0] = clq_tensor_of((clq_dtype)arguments->options[DTYPE].integer, shape);
    return true;
}

static bool plan_groups(clq_plan *plan, const clq_arguments *arguments, const int32_t codings[4],
                        const clq_tensor *results) {
    const clq_tensor *operands = arguments->operands, *x = &operands[X];
    const clq_option *options = arguments->options;
    const int64_t *sizes = results[0].shape.size, *w = operands[W].shape.size;
    const int64_t channels = options[CHANNELS].integer, pitch = w[2] * CHUNK * (w[1] + 1);
    const int64_t place_count = sizes[0] * sizes[1];
    const int group = clq_natural_group(plan);
    int64_t places = MOST_PLACES;
    while (places > 1 && (places * pitch > STAGED_SIZE || places * sizes[2] > TILE_RESULTS))
        places /= 2;

    const int32_t tile[4] = {(int32_t)places, (int32_t)clq_max(group / places, 1), (int32_t)pitch,
                             (int32_t)x->shape.size[1]};
    const int32_t terms[4] = {
        (int32_t)operands[TAPS].shape.size[0], __builtin_ctzll((uint64_t)w[1]),
        channels % CHUNK == 0 && tile[3] % CHUNK == 0 && clq_is_aligned(x, CHUNK),
        sizes[2] % 8 == 0 && clq_is_aligned(&operands[ESTIMATES], CHUNK) &&
            clq_is_aligned(results, 8)};
    const float floats[4] = {(float)options[X_SCALE].floating, (float)options[SCALE].floating,
                             (float)options[WIDEST_SLOPE].floating,
                             (float)options[WIDEST_BASE].floating};
    clq_launch launch = {.path = "conv/settle_ties.cl", .any_group = true};
    clq_define_lanes(plan, &launch, 4);
    clq_pass_tensor(&launch, &operands[ESTIMATES]);
    clq_pass_bytes(&launch, x);
    for (int i = STARTS; i <= MARGINS; i++) clq_pass_tensor(&launch, &operands[i]);
    clq_pass_bytes(&launch, results);
    clq_pass_long(&launch, place_count);
    clq_pass_divisor(&launch, sizes[1]);
    clq_pass_divisor(&launch, sizes[2]);
    clq_pass_divisor(&launch, channels);
    clq_pass_divisor(&launch, w[2]);
    clq_pass(&launch, tile, sizeof tile);
    clq_pass(&launch, terms, sizeof terms);
    clq_pass(&launch, codings, 4 * sizeof *codings);
    clq_pass(&launch, floats, sizeof floats);
    return clq_plan_launch(plan, &launch, clq_divide_up(place_count, places), group);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *operands = arguments->operands, *x = &operands[X];
    const clq_option *options = arguments->options;
    const int32_t codings[4] = {
        clq_sign_bit_of(x), (int32_t)options[X_ZERO_POINT].integer + clq_sign_bit_of(x),
        clq_sign_bit_of(results), (int32_t)options[ZERO_POINT].integer + clq_sign_bit_of(results)};
    if (!clq_is_aligned(&operands[W], CHUNK))
        return clq_fail(plan->status, CLQ_VALUE_ERROR, "w must lie on a multiple of 16 bytes");
    if (clq_is_given(&operands[ESTIMATES])) {
        const bool is_on_cores = clq_plans_for_cpu(plan) && clq_natural_group(plan) == 1;
        return (is_on_cores ? clq_plan_ties_on_cores : plan_groups)(plan, arguments, codings,
                                                                    results);
    }
    if (!clq_makes_own_estimates(clq_plan_device(plan), arguments))
        return clq_fail(plan->status, CLQ_VALUE_ERROR, "this call needs estimates on this device");
    return clq_plan_ties_on_hopper(plan, arguments, codings, results);
}

static unsigned does_without(const clq_device *device, const clq_arguments *arguments) {
    if (clq_makes_own_estimates(device, arguments)) return 1u << ESTIMATES;
    return 1u << FRAGMENTS | 1u << STAGES;
}

const clq_operator clq_op_settle_ties = {
    .name = "settle_ties",
    .operands =
        {
            {"estimates", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT16), CLQ_DENSE},
            {"x", CLQ_BYTES, CLQ_DENSE},
            {"starts", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"taps", CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"w", CLQ_ONLY(CLQ_UINT8), CLQ_DENSE},
            {"filters", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"margins", CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"fragments", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT8), CLQ_DENSE},
            {"stages", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
        },
    .options =
        {
            CLQ_INTEGER_OPTION("channels"),
            CLQ_FLOATING_OPTION("x_scale"),
            CLQ_INTEGER_OPTION("x_zero_point"),
            CLQ_FLOATING_OPTION("scale"),
            CLQ_INTEGER_OPTION("zero_point"),
            {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_BYTES},
            CLQ_FLOATING_OPTION("widest_slope"), /* no margin has more */
            CLQ_FLOATING_OPTION("widest_base"),
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .does_without = does_without,
};
