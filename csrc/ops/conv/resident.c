/* The host's side of kernels/conv/wgmma_resident.cl, which explains the words. */
#include "ops/conv/held_filters.h"
#include "ops/matmul/weights.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { CHUNK = 16, BLOCK = 64, TILE = 64, WIDEST_SLAB = 128, TERMS_SIZE = 8 * BLOCK };
enum { SHARED_SIZE = 225 << 10, SWIZZLE_SIZE = 1024, DEEPEST = 1152 };
enum { MOST_BLOCKS = 8, MOST_SHARES = 4, WAVE = 4 * TILE };

/* A run is made longer, for less overlap with the next, while it is within the first of these
 * bytes and each warpgroup still has the second of them. */
enum { LONG_RUN_SIZE = 16 << 10, RUNS_EACH = 5, MOST_TILES = 4 };

static bool has_taps(const clq_convolution *convolution) {
    return convolution->w.shape.size[1] * convolution->w.shape.size[2] > 1;
}

/* Whether offsets within one image fit 32 bits. */
static bool is_near(const clq_tensor *images) {
    if (clq_count(images) == 0) return false;
    clq_tensor image = *images;
    image.shape.size[0] = 1;
    int64_t low, high;
    clq_tensor_span(&image, &low, &high);
    return high - low < CLQ_HELD_INDEX_LIMIT;
}

/* Whether kernels/conv/fold.cl can make it a layer of one chunk with no stride. */
static bool folds(const clq_convolution *convolution) {
    const clq_tensor *x = &convolution->x;
    const int64_t *stride = convolution->stride;
    return is_near(x) && is_near(&convolution->w) && x->shape.size[3] < CHUNK &&
           clq_times(clq_times(stride[0], stride[1]), x->shape.size[3]) <= CHUNK &&
           convolution->dilation[0] == 1 && convolution->dilation[1] == 1;
}

/* x and w have no memory yet. An instruction takes two taps, so a row has an even count. */
static clq_convolution folded(const clq_convolution *convolution) {
    const int64_t *w = convolution->w.shape.size, *pixels = convolution->pixels.size;
    const int64_t down = clq_divide_up(w[1], convolution->stride[0]);
    const int64_t across = clq_round_up(clq_divide_up(w[2], convolution->stride[1]), 2);
    const clq_shape image = {4, {pixels[0], pixels[1] + down - 1, pixels[2] + across - 1, CHUNK}};
    return (clq_convolution){
        .x = clq_tensor_of(convolution->x.dtype, &image),
        .w = clq_tensor_of(convolution->w.dtype, &(clq_shape){4, {w[0], down, across, CHUNK}}),
        .groups = 1,
        .filters = convolution->filters,
        .stride = {1, 1},
        .dilation = {1, 1},
        .pixels = convolution->pixels,
    };
}

static bool plan_fold(clq_plan *plan, const clq_tensor *x, const clq_tensor *padding,
                      const int64_t stride[2], const int64_t before[2], const clq_tensor *result) {
    const int32_t image[4] = {(int32_t)x->shape.size[1], (int32_t)x->shape.size[2],
                              (int32_t)before[0], (int32_t)before[1]};
    const int32_t steps[4] = {(int32_t)x->stride[1], (int32_t)x->stride[2], (int32_t)x->stride[3]};
    const int32_t count = (int32_t)(clq_count(result) / CHUNK);
    const int group = clq_natural_group(plan);
    clq_launch launch = {.path = "conv/fold.cl", .any_group = true};
    clq_define_lanes(plan, &launch, 4);
    clq_define(&launch, "CHANNELS", (int)x->shape.size[3]);
    clq_define(&launch, "FOLD_DOWN", (int)stride[0]);
    clq_define(&launch, "FOLD_ACROSS", (int)stride[1]);
    clq_pass_bytes(&launch, x);
    clq_pass_bytes(&launch, result);
    clq_pass_parameter(&launch, padding, 0);
    clq_pass(&launch, image, sizeof image);
    clq_pass_long(&launch, x->stride[0]);
    clq_pass(&launch, steps, sizeof steps);
    clq_pass_divisor(&launch, result->shape.size[2]);
    clq_pass_divisor(&launch, result->shape.size[1]);
    clq_pass(&launch, &count, sizeof count);
    return clq_plan_launch(plan, &launch, clq_divide_up(count, group), group);
}

static bool plan_folded(clq_plan *plan, clq_held_layer *layer) {
    const clq_convolution was = layer->convolution;
    clq_convolution *now = &layer->convolution;
    *now = folded(&was);
    return clq_plan_allocate_derived(plan, &now->w) &&
           plan_fold(plan, &was.w, &(clq_tensor){0}, was.stride, now->before, &now->w) &&
           clq_plan_allocate(plan, &now->x) &&
           plan_fold(plan, &was.x, &layer->x_zero_point, was.stride, was.before, &now->x);
}

static int64_t reach_of(const clq_convolution *convolution, int axis) {
    return (convolution->w.shape.size[1 + axis] - 1) * convolution->dilation[axis];
}

/* The places along an axis. One line's border before it can serve the last line's taps too. */
static int64_t extent_of(const clq_convolution *convolution, int axis) {
    const int64_t outputs = convolution->pixels.size[1 + axis], before = convolution->before[axis];
    const int64_t reached = outputs + reach_of(convolution, axis);
    if (!has_taps(convolution) || before < 0) return reached;
    const int64_t shared = clq_max(before + convolution->x.shape.size[1 + axis], reached - before);
    return clq_min(clq_max(shared, outputs), reached);
}

typedef struct {
    int64_t warpgroups;
    int64_t pitch, lines, places;
    int64_t slab, tiles, length, slab_size, buffer_size; /* of a run */
    int64_t shares, blocks;                              /* no blocks if not one fits */
} residence;

static void size_runs(residence *made, const clq_convolution *convolution, int64_t tiles) {
    made->tiles = tiles;
    made->length = TILE * tiles + reach_of(convolution, 0) * made->pitch + reach_of(convolution, 1);
    made->slab_size = clq_round_up(made->length * made->slab, SWIZZLE_SIZE);
    made->buffer_size = made->slab_size * (convolution->x.shape.size[3] / made->slab);
}

static void share_filters(residence *made, const clq_convolution *convolution) {
    const int64_t depth = clq_round_up(clq_convolution_depth(convolution), WIDEST_SLAB);
    const int64_t room = SHARED_SIZE - 2 * made->warpgroups * made->buffer_size;
    const int64_t fitting = clq_min(room / (depth * BLOCK + TERMS_SIZE), MOST_BLOCKS);
    const int64_t blocks = clq_divide_up(convolution->filters, BLOCK);
    made->shares = fitting > 0 ? clq_divide_up(blocks, fitting) : 1;
    made->blocks = fitting > 0 ? clq_divide_up(blocks, made->shares) : 0;
}

/* A fifth warpgroup pays where the stage is most of the work. */
static residence residence_of(const clq_plan *plan, const clq_convolution *convolution) {
    const int64_t channels = convolution->x.shape.size[3];
    residence made = {
        .warpgroups = channels == CHUNK || clq_convolution_depth(convolution) <= BLOCK ? 5 : 4,
        .pitch = extent_of(convolution, 1),
        .lines = extent_of(convolution, 0),
        .slab = clq_min(channels & -channels, WIDEST_SLAB),
    };
    made.places = clq_times(clq_times(made.pitch, made.lines), convolution->pixels.size[0]);
    size_runs(&made, convolution, 1);
    share_filters(&made, convolution);
    const int64_t workers = made.warpgroups * clq_plan_device(plan)->compute_units / made.shares;
    while (made.tiles < MOST_TILES) {
        residence longer = made;
        size_runs(&longer, convolution, 2 * made.tiles);
        share_filters(&longer, convolution);
        if (longer.buffer_size > LONG_RUN_SIZE || longer.blocks < made.blocks ||
            made.places / TILE / longer.tiles < RUNS_EACH * workers)
            break;
        made = longer;
    }
    return made;
}

static bool is_in_chunks(const clq_tensor *rows) {
    return !clq_is_given(rows) || clq_is_aligned(rows, CHUNK);
}

static bool has_its_geometry(const clq_convolution *convolution) {
    const int64_t *x = convolution->x.shape.size, *stride = convolution->stride;
    const int64_t depth = clq_convolution_depth(convolution);
    const bool pairs_up =
        x[3] == CHUNK ? convolution->w.shape.size[2] % 2 == 0 : x[3] % (2 * (int64_t)CHUNK) == 0;
    return pairs_up && depth <= DEEPEST && (!has_taps(convolution) || stride[0] * stride[1] == 1) &&
           clq_max(reach_of(convolution, 0), reach_of(convolution, 1)) < SHARED_SIZE &&
           clq_shape_product(&convolution->x.shape, 0, 3) < CLQ_HELD_INDEX_LIMIT;
}

/* Loading the filters must be repaid by a wave of tiles, and most places must be pixels. */
static bool pays(const clq_plan *plan, const clq_convolution *convolution) {
    const residence found = residence_of(plan, convolution);
    const int64_t processors = clq_plan_device(plan)->compute_units;
    return found.blocks && found.shares <= clq_min(MOST_SHARES, processors) &&
           found.places < CLQ_HELD_INDEX_LIMIT &&
           found.places <= 2 * clq_shape_count(&convolution->pixels) &&
           found.places * found.shares >= WAVE * processors;
}

bool clq_suits_resident(const clq_plan *plan, const clq_held_layer *layer) {
    const clq_output *output = &layer->output;
    const clq_convolution *given = &layer->convolution;
    if (!(plan->variant->needs & CLQ_NVIDIA_WGMMA) || given->groups != 1 || output->wide_bits ||
        !clq_rounds_floats_to_even(output->stage.options) || clq_is_nonzero(&layer->w_zero_point) ||
        given->filters < BLOCK || given->filters % CHUNK || clq_convolution_depth(given) < BLOCK ||
        !is_in_chunks(&output->result) || !is_in_chunks(&output->post.residual)) {
        return false;
    }
    if (!folds(given) && !clq_will_be_aligned(&given->x, CHUNK)) return false;
    const clq_convolution convolution = folds(given) ? folded(given) : *given;
    return has_its_geometry(&convolution) && pays(plan, &convolution);
}

static void pass_residence(clq_launch *launch, const clq_convolution *convolution,
                           const clq_tensor *w, const residence *found) {
    const int32_t sizes[4] = {(int32_t)found->places, (int32_t)convolution->pixels.size[0],
                              (int32_t)convolution->filters, (int32_t)clq_packed_depth(w)};
    const int32_t runs[4] = {(int32_t)found->tiles, (int32_t)found->length,
                             (int32_t)found->slab_size, (int32_t)found->buffer_size};
    const int32_t shares[2] = {(int32_t)found->shares, (int32_t)found->blocks};
    clq_define(launch, "CHUNKS", (int)(convolution->x.shape.size[3] / CHUNK));
    clq_define(launch, "SLAB", (int)found->slab);
    clq_define(launch, "TAPS_DOWN", (int)convolution->w.shape.size[1]);
    clq_define(launch, "TAPS_ACROSS", (int)convolution->w.shape.size[2]);
    clq_define(launch, "GATHERS", !clq_is_pointwise(convolution));
    clq_define(launch, "SHARED_SIZE", SHARED_SIZE);
    clq_pass_bytes(launch, &convolution->x);
    clq_pass_bytes(launch, w);
    clq_pass_image(launch, convolution);
    clq_pass_divisor(launch, found->pitch);
    clq_pass_divisor(launch, found->lines);
    clq_pass(launch, sizes, sizeof sizes);
    clq_pass(launch, runs, sizeof runs);
    clq_pass(launch, shares, sizeof shares);
}

bool clq_plan_resident(clq_plan *plan, clq_held_layer *layer, const clq_tensor *packed) {
    clq_convolution *convolution = &layer->convolution;
    const bool is_folded = folds(convolution);
    clq_tensor w = is_folded ? (clq_tensor){0} : *packed;
    if (!(is_folded ? plan_folded(plan, layer)
                    : clq_plan_dense(plan, &convolution->x, convolution->x.dtype)) ||
        !clq_plan_filter_columns(plan, &convolution->w, &w)) {
        return false;
    }
    const residence found = residence_of(plan, convolution);
    const int64_t teams = clq_min(clq_plan_device(plan)->compute_units / found.shares,
                                  clq_divide_up(found.places, TILE * found.tiles));
    const clq_offsets offsets = {.a_zero_point = layer->x_zero_point,
                                 .column_sums = clq_packed_column_sums(&w)};
    clq_launch launch = clq_variant_launch(plan, plan->variant);
    launch.path = "conv/wgmma_resident.cl";
    pass_residence(&launch, convolution, &w, &found);
    clq_define_held_layer(plan, &launch, layer);
    return clq_plan_epilogue(plan, &launch, &layer->output, &offsets) &&
           clq_plan_launch(plan, &launch, teams * found.shares, 128 * (int)found.warpgroups);
}
