/* The host's side of kernels/conv/hopper_settle_ties.cl. */
#include "ops/conv/ties.h"
#include "plan/segments.h"

/* A warp's task is a block of filters by LEAST_PLACES. */
enum { BLOCK = 32, LEAST_PLACES = 64, MOST_PLACES = 256, STEP = 64, DEEPEST = 2048 };

/* A multiprocessor holds four small work-groups. Deep layers have fewer and larger ones. */
enum { SMALL_GROUP = 128, RESIDENT_ITEMS = 512, SMALL_CODES = 1 << 15, SMALL_TASKS = 16 };

static int64_t held_terms(const clq_tensor *w) { return clq_shape_product(&w->shape, 1, 4); }

bool clq_makes_own_estimates(const clq_device *device, const clq_arguments *arguments) {
    const clq_tensor *operands = arguments->operands, *w = &operands[W];
    const int64_t *x = operands[X].shape.size, channels = arguments->options[CHANNELS].integer;
    const int64_t filters = w->shape.size[0],
                  places = clq_times(x[0], clq_count(&operands[STARTS]));
    const bool has_operands =
        clq_has_shape(&operands[STAGES], (clq_shape){2, {filters, 4}}) &&
        clq_count(&operands[FRAGMENTS]) == filters * clq_round_up(channels, STEP);
    const bool is_in_chunks = channels % CHUNK == 0 && x[1] % CHUNK == 0 && channels <= x[1] &&
                              w->shape.size[1] * CHUNK >= STEP && filters % BLOCK == 0;
    const bool fits = held_terms(w) <= DEEPEST && filters <= INT32_MAX / MOST_PLACES &&
                      clq_times(places, filters / BLOCK) < INT32_MAX;
    return device->features & CLQ_NVIDIA_WGMMA && clq_count(&operands[TAPS]) == 1 && has_operands &&
           is_in_chunks && fits;
}

typedef struct {
    int group, places;
    int64_t shares, share; /* of the blocks, and the blocks in each */
} tiling;

static tiling tiling_of(int64_t held, int64_t blocks) {
    tiling made = {.group = SMALL_GROUP, .places = MOST_PLACES};
    while (made.places > LEAST_PLACES &&
           (made.places * held > SMALL_CODES || made.places / LEAST_PLACES * blocks > SMALL_TASKS))
        made.places /= 2;
    while (made.places * held * SMALL_GROUP > (int64_t)SMALL_CODES * made.group) made.group *= 2;
    const int tasks = made.group == SMALL_GROUP ? SMALL_TASKS : made.group / 32;
    made.share = clq_divide_up(blocks, clq_divide_up(made.places / LEAST_PLACES * blocks, tasks));
    made.shares = clq_divide_up(blocks, made.share);
    return made;
}

bool clq_plan_ties_on_hopper(clq_plan *plan, const clq_arguments *arguments,
                             const int32_t codings[4], const clq_tensor *result) {
    const clq_tensor *operands = arguments->operands;
    const clq_option *options = arguments->options;
    clq_tensor x = operands[X];
    if (!clq_is_aligned(&x, CHUNK) &&
        !(clq_plan_allocate(plan, &x) && clq_plan_copy_bytes(plan, &operands[X], &x))) {
        return false;
    }
    const int64_t *sizes = result->shape.size, *w = operands[W].shape.size;
    const int64_t place_count = sizes[0] * sizes[1], held = held_terms(&operands[W]);
    const tiling tiles = tiling_of(held, sizes[2] / BLOCK);
    /* A warp's lanes read half of a line from each of two places at once. */
    const int64_t pitch = clq_round_up(held + CHUNK * (w[2] - 1) - 64, 128) + 64;
    const float scales[2] = {(float)options[X_SCALE].floating, (float)options[SCALE].floating};

    clq_launch launch = {.path = "conv/hopper_settle_ties.cl"};
    clq_define_lanes(plan, &launch, 4);
    clq_define_type(&launch, "CODE", x.dtype);
    clq_define(&launch, "CHANNELS", (int)options[CHANNELS].integer);
    clq_define(&launch, "CHUNKS_LOG2", __builtin_ctzll((uint64_t)w[1]));
    clq_define(&launch, "RUNS", (int)w[2]);
    clq_define(&launch, "PITCH", (int)pitch);
    clq_define(&launch, "PLACES", tiles.places);
    clq_define(&launch, "RESIDENT", RESIDENT_ITEMS / tiles.group);
    clq_pass_bytes(&launch, &x);
    clq_pass_tensor(&launch, &operands[STARTS]);
    clq_pass_tensor(&launch, &operands[W]);
    clq_pass_tensor(&launch, &operands[FILTERS]);
    clq_pass_bytes(&launch, &operands[FRAGMENTS]);
    clq_pass_tensor(&launch, &operands[STAGES]);
    clq_pass_bytes(&launch, result);
    clq_pass_long(&launch, place_count);
    clq_pass_long(&launch, x.shape.size[1]);
    clq_pass_long(&launch, tiles.share);
    clq_pass_divisor(&launch, tiles.shares);
    clq_pass_divisor(&launch, sizes[1]);
    clq_pass_divisor(&launch, sizes[2]);
    clq_pass_divisor(&launch, w[2]);
    clq_pass(&launch, codings, 4 * sizeof *codings);
    clq_pass(&launch, scales, sizeof scales);
    return clq_plan_launch(plan, &launch, clq_divide_up(place_count, tiles.places) * tiles.shares,
                           tiles.group);
}
