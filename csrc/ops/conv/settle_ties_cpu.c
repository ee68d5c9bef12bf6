#include "ops/conv/ties.h"
#include "plan/segments.h"

/* A core's codes and estimates should stay in its nearest caches. */
enum { STAGED_SIZE = 2 * MOST_TERMS, MOST_PLACES = 128, TILE_RESULTS = 1 << 14 };

bool clq_plan_ties_on_cores(clq_plan *plan, const clq_arguments *arguments,
                            const int32_t codings[4], const clq_tensor *result) {
    const clq_tensor *operands = arguments->operands;
    const clq_option *options = arguments->options;
    const int64_t *sizes = result->shape.size, *w = operands[W].shape.size;
    const int64_t taps = operands[TAPS].shape.size[0], channels = options[CHANNELS].integer;
    const int64_t fitting =
        clq_min(STAGED_SIZE / clq_round_up(taps * channels, CHUNK), MOST_PLACES);
    const int64_t places = clq_min(fitting, clq_divide_up(TILE_RESULTS, sizes[2]));
    const int32_t shape[4] = {(int32_t)places, (int32_t)sizes[1], (int32_t)sizes[2],
                              (int32_t)operands[X].shape.size[1]};
    const int32_t terms[4] = {(int32_t)taps, (int32_t)channels, (int32_t)w[1], (int32_t)w[2]};
    const float scales[2] = {(float)options[X_SCALE].floating, (float)options[SCALE].floating};

    clq_launch launch = {.path = "conv/cpu_settle_ties.cl"};
    clq_define_lanes(plan, &launch, 16);
    clq_define(&launch, "STAGED_SIZE", STAGED_SIZE);
    clq_define(&launch, "MOST_PLACES", MOST_PLACES);
    clq_pass_tensor(&launch, &operands[ESTIMATES]);
    clq_pass_bytes(&launch, &operands[X]);
    for (int i = STARTS; i <= MARGINS; i++) clq_pass_tensor(&launch, &operands[i]);
    clq_pass_bytes(&launch, result);
    clq_pass_long(&launch, sizes[0] * sizes[1]);
    clq_pass(&launch, shape, sizeof shape);
    clq_pass(&launch, terms, sizeof terms);
    clq_pass(&launch, codings, 4 * sizeof *codings);
    clq_pass(&launch, scales, sizeof scales);
    return clq_plan_launch(plan, &launch, clq_divide_up(sizes[0] * sizes[1], places), 1);
}
