#include "ops/conv/winograd.h"

#include <inttypes.h>

#include "ops/gemm/gemm.h"
#include "plan/copy.h"
#include "plan/parts.h"
#include "plan/segments.h"

enum { MAX_POINTS = 8, CHANNEL_ALIGNMENT = 4 };
enum { OF_FILTERS, OF_INPUTS, OF_SUMS, TRANSFORMS };

/* With n points, the first n - 1 of these and infinity. */
static const double POINTS[MAX_POINTS - 1] = {0, 1, -1, 2, -2, 0.5, -0.5};

/* For each transform, a matrix for each axis. */
typedef float transforms[TRANSFORMS][2][MAX_POINTS][MAX_POINTS];

bool clq_check_winograd(const clq_convolution *convolution, int tile, clq_status *status) {
    const int64_t *filter = &convolution->w.shape.size[1];
    for (int axis = 0; axis < 2; axis++) {
        if (convolution->stride[axis] != 1 || convolution->dilation[axis] != 1 ||
            convolution->groups != 1) {
            return clq_fail(
                status, CLQ_VALUE_ERROR,
                "Winograd needs a stride, a dilation and groups of 1. Use algorithm=\"auto\"");
        }
        if (filter[axis] % 2 == 0 || filter[axis] + (tile ? tile : 2) - 1 > MAX_POINTS ||
            filter[0] * filter[1] == 1) {
            return clq_fail(status, CLQ_VALUE_ERROR,
                            "Winograd needs a filter whose sides are 1, 3 or 5, or 7 with tiles of "
                            "2, and not both 1; but it is %" PRId64 " x %" PRId64
                            ". Use algorithm=\"auto\"",
                            filter[0], filter[1]);
        }
    }
    return true;
}

/* The coefficients, from the constant up, of the product of (x - point) over all points but one.
 * Returns its value at that one. */
static double product_without(int left_out, int finite_points, double coefficients[MAX_POINTS]) {
    double value = 1;
    for (int i = 0; i < MAX_POINTS; i++) coefficients[i] = i == 0;
    for (int point = 0; point < finite_points; point++) {
        if (point == left_out) continue;
        for (int i = MAX_POINTS - 1; i >= 0; i--) {
            coefficients[i] = (i ? coefficients[i - 1] : 0) - POINTS[point] * coefficients[i];
        }
        if (left_out < finite_points) value *= POINTS[left_out] - POINTS[point];
    }
    return value;
}

/* Toom-Cook multiplication, transposed. */
static void fill_axis(transforms matrices, int axis, int outputs, int taps) {
    const int finite_points = outputs + taps - 2;
    for (int point = 0; point <= finite_points; point++) {
        double coefficients[MAX_POINTS], power = 1;
        const double value = product_without(point, finite_points, coefficients);
        for (int i = 0; i < MAX_POINTS; i++) {
            const bool finite = point < finite_points;
            matrices[OF_FILTERS][axis][point][i] = (float)(finite ? power / value : i == taps - 1);
            matrices[OF_INPUTS][axis][point][i] = (float)coefficients[i];
            matrices[OF_SUMS][axis][i][point] = (float)(finite ? power : i == outputs - 1);
            if (finite) power *= POINTS[point];
        }
    }
}

typedef struct {
    const clq_convolution *convolution;
    int32_t outputs[2], points[2], tiles[2];
    clq_tensor matrices;
} tiling;

static bool plan_tiling(clq_plan *plan, const clq_convolution *convolution, int tile,
                        tiling *tiles) {
    transforms matrices = {0};
    tiles->convolution = convolution;
    for (int axis = 0; axis < 2; axis++) {
        const int taps = (int)convolution->w.shape.size[1 + axis];
        const int64_t size = convolution->pixels.size[1 + axis];
        const int chosen = tile ? tile : taps == 7 || size <= 2 ? 2 : 4;
        tiles->outputs[axis] = taps == 1 ? 1 : chosen;
        tiles->points[axis] = tiles->outputs[axis] + taps - 1;
        tiles->tiles[axis] = (int32_t)clq_divide_up(size, tiles->outputs[axis]);
        fill_axis(matrices, axis, tiles->outputs[axis], taps);
    }
    clq_tensor host = clq_vector_of(CLQ_FLOAT32, sizeof matrices / sizeof(float));
    host.host = (char *)matrices;
    return clq_plan_snapshot(plan, &host, &tiles->matrices);
}

/* `transformed` is [places, tiles or filters, channels]. */
static clq_launch launch_of(const char *path, const tiling *tiles, int transform,
                            const clq_tensor *transformed, int64_t first) {
    clq_tensor matrices = tiles->matrices;
    matrices.offset += transform * (int64_t)sizeof(float[2][MAX_POINTS][MAX_POINTS]);
    clq_launch launch = {.path = path};
    clq_pass_tensor(&launch, transformed);
    clq_pass_tensor(&launch, &matrices);
    clq_pass_image(&launch, tiles->convolution);
    clq_pass(&launch, tiles->outputs, sizeof tiles->outputs);
    clq_pass(&launch, tiles->tiles, sizeof tiles->tiles);
    clq_pass_long(&launch, first);
    clq_pass_long(&launch, transformed->shape.size[1] * transformed->shape.size[2]);
    return launch;
}

static bool plan_forwards(clq_plan *plan, const tiling *tiles, int transform,
                          const clq_tensor *source, int64_t first, const clq_tensor *transformed) {
    clq_launch launch = launch_of("conv/winograd_in.cl", tiles, transform, transformed, first);
    clq_define_type(&launch, "FLOAT", source->dtype);
    clq_pass_tensor(&launch, source);
    clq_pass_long(&launch, source->shape.size[3]);
    clq_pass_long(&launch, transform == OF_FILTERS);
    return clq_plan_vectors(plan, &launch, transformed->shape.size[1], transformed->shape.size[2]);
}

typedef struct {
    tiling tiles;
    clq_tensor filters, inputs, sums; /* transformed; the last two have room for a part's tiles */
    const clq_float_output *output;
} winograd_work;

static clq_tensor for_tiles(const clq_tensor *room, int64_t count) {
    return clq_reshaped(room, &(clq_shape){3, {room->shape.size[0], count, room->shape.size[2]}});
}

static bool plan_tiles(clq_plan *plan, const void *work, int64_t start, int64_t stop) {
    static const clq_option PLAIN_SUMS[CLQ_FLOAT_OUTPUT_OPTION_COUNT] = {{.floating = 1}};
    const winograd_work *job = work;
    const clq_tensor inputs = for_tiles(&job->inputs, stop - start);
    const clq_tensor sums = for_tiles(&job->sums, stop - start);
    const clq_tensor columns = clq_transposed(&job->filters);
    const clq_matrices matrices = clq_matrices_of(&inputs, &columns);
    const clq_float_output plain = {
        .options = PLAIN_SUMS, .shape = sums.shape, .columns = matrices.columns, .result = sums};
    clq_launch back = launch_of("conv/winograd_out.cl", &job->tiles, OF_SUMS, &sums, start);
    return plan_forwards(plan, &job->tiles, OF_INPUTS, &job->tiles.convolution->x, start,
                         &inputs) &&
           clq_plan_gemm(plan, plan->variant, &matrices, &plain) &&
           clq_plan_float_epilogue(plan, &back, job->output) &&
           clq_plan_vectors(plan, &back, sums.shape.size[1], sums.shape.size[2]);
}

bool clq_plan_winograd(clq_plan *plan, const clq_convolution *convolution, int tile,
                       const clq_float_output *output) {
    tiling tiles;
    clq_tensor w = convolution->w;
    if (!plan_tiling(plan, convolution, tile, &tiles) ||
        !clq_plan_dense(plan, &w, clq_computed_type(w.dtype)))
        return false;
    const int64_t places = (int64_t)tiles.points[0] * tiles.points[1], count = convolution->filters;
    const int64_t channels = clq_round_up(w.shape.size[3], CHANNEL_ALIGNMENT);
    const int64_t total = convolution->pixels.size[0] * tiles.tiles[0] * tiles.tiles[1];
    const int64_t at_once =
        clq_min(clq_max(clq_workspace_size(plan) / (4 * places * (channels + count)), 128), total);
    winograd_work job = {
        .tiles = tiles,
        .filters = clq_tensor_of(CLQ_FLOAT32, &(clq_shape){3, {places, count, channels}}),
        .inputs = clq_tensor_of(CLQ_FLOAT32, &(clq_shape){3, {places, at_once, channels}}),
        .sums = clq_tensor_of(CLQ_FLOAT32, &(clq_shape){3, {places, at_once, count}}),
        .output = output,
    };
    return clq_plan_allocate_derived(plan, &job.filters) && clq_plan_allocate(plan, &job.inputs) &&
           clq_plan_allocate(plan, &job.sums) &&
           plan_forwards(plan, &tiles, OF_FILTERS, &w, 0, &job.filters) &&
           clq_plan_parts(plan, total, at_once, plan_tiles, &job);
}
