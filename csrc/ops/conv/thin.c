#include <stdlib.h>

#include "ops/conv/held_filters.h"
#include "ops/matmul/weights.h"
#include "plan/copy.h"
#include "plan/segments.h"

/* The limits of kernels/conv/thin.h's table. */
enum { TABLE_SIZE = 256, MOST_REACH = 15 };
/* The terms of wide sums take longer to prepare, and their tiles are smaller. */
enum { LONGEST_RUN = 4, LONGEST_WIDE_RUN = 16, WARPS = 4 };
enum { FEW_PRODUCTS = 100000000 };

typedef struct {
    const char *path;
    int team, tile;       /* its items, and the pixels and the filters in a tile */
    int chunks_in_a_step; /* of k, which a team multiplies at once */
} thin_form;

static const thin_form DOTS = {"conv/thin_dots.cl", 1, 4, 1};
static const thin_form MMA = {"conv/thin_nvidia_mma.cl", 32, 32, 4};

static const thin_form *form_of(const clq_plan *plan) {
    return plan->variant->needs & (CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA) ? &MMA : &DOTS;
}

static int code_size_of(const clq_convolution *convolution) {
    return (int)clq_item_size(&convolution->x);
}

/* The codes that an item can load at once, 16 bytes at a time. */
static int unit_of(const clq_convolution *convolution) {
    const int64_t channels = convolution->x.shape.size[3];
    const int widest = clq_convolution_depth(convolution) > 32 ? 16 : 8;
    for (int unit = widest; unit >= 4; unit /= 2) {
        const int alignment = (int)clq_min((int64_t)unit * code_size_of(convolution), 16);
        if (channels % unit == 0 && clq_will_be_aligned(&convolution->x, alignment)) return unit;
    }
    return 1;
}

static bool gathers(const clq_convolution *convolution) {
    return unit_of(convolution) < 8 || !clq_is_pointwise(convolution);
}

/* Single codes are read by x's own strides, if no image spans too much. */
static bool reads_strides(const clq_convolution *convolution) {
    const clq_tensor *x = &convolution->x;
    bool is_near = true;
    for (int axis = 1; axis < 4; axis++) {
        is_near = is_near && clq_times(llabs(x->stride[axis]), x->shape.size[axis] + MOST_REACH) <
                                 CLQ_HELD_INDEX_LIMIT / 2;
    }
    return is_near && unit_of(convolution) == 1;
}

static bool is_within_limits(const clq_convolution *convolution) {
    const int64_t *x = convolution->x.shape.size, *w = convolution->w.shape.size;
    const int64_t depth = clq_convolution_depth(convolution);
    const int64_t vectors = clq_divide_up(convolution->filters, CLQ_HELD_FILTERS);
    const int64_t pixels = clq_shape_count(&convolution->pixels);
    if (depth == 0 || depth > (int64_t)TABLE_SIZE * 16 || pixels >= CLQ_HELD_INDEX_LIMIT ||
        vectors > 1 << 20 || pixels * vectors >= (int64_t)CLQ_HELD_INDEX_LIMIT * 4) {
        return false;
    }
    return !gathers(convolution) ||
           (depth <= (int64_t)TABLE_SIZE * unit_of(convolution) &&
            (w[1] - 1) * convolution->dilation[0] < MOST_REACH &&
            (w[2] - 1) * convolution->dilation[1] < MOST_REACH &&
            x[2] * x[3] * code_size_of(convolution) < CLQ_HELD_INDEX_LIMIT / MOST_REACH);
}

static int64_t products_of(const clq_convolution *convolution) {
    return clq_shape_count(&convolution->pixels) * convolution->filters *
           clq_convolution_depth(convolution);
}

/* Whether a product needs no pass ahead of it. */
static bool is_plain(const clq_held_layer *layer) {
    return layer->convolution.x.shape.size[3] % 16 == 0 && !clq_is_nonzero(&layer->w_zero_point);
}

/* Int16 codes double this kernel's loads, but not a product's epilogue, so the two meet sooner. */
static bool loses_with_int16(const clq_plan *plan, const clq_held_layer *layer) {
    return layer->output.wide_bits && plan->variant->needs & CLQ_NVIDIA_WGMMA && is_plain(layer) &&
           clq_convolution_depth(&layer->convolution) > 64 &&
           products_of(&layer->convolution) > FEW_PRODUCTS;
}

/* This kernel loads its operands again for every 32 filters or pixels, so its cost for each result
 * grows with the depth. A product's is mostly its epilogue, and any pass ahead of it. The limits
 * are where the two met on an H200. */
static bool beats_tensor_core_product(const clq_plan *plan, const clq_held_layer *layer) {
    const clq_convolution *convolution = &layer->convolution;
    const int64_t depth = clq_convolution_depth(convolution), filters = convolution->filters;
    const int64_t products = products_of(convolution);
    const bool is_fixed_point = clq_is_fixed_point(layer->output.stage.options);
    const int few_filters = is_fixed_point && clq_is_given(&layer->output.post.residual) ? 160 : 96;
    if (filters <= few_filters && depth <= 1024 && products <= 1500000000) return true;
    if (clq_is_pointwise(convolution)) {
        if (depth <= 1024 && products <= FEW_PRODUCTS) return true;
        if (depth <= 384 && (!is_plain(layer) || products <= 400000000)) return true;
    } else if (!is_plain(layer) || !(plan->variant->needs & CLQ_NVIDIA_WGMMA)) {
        if (filters <= 128) return true;
    }
    return depth <= (is_fixed_point ? 192 : 96);
}

bool clq_suits_thin(const clq_plan *plan, const clq_held_layer *layer) {
    const clq_convolution *convolution = &layer->convolution;
    if (clq_plans_for_cpu(plan) || plan->variant->layout != CLQ_COLUMNS ||
        convolution->groups != 1 || !is_within_limits(convolution)) {
        return false;
    }
    const int64_t depth = clq_convolution_depth(convolution);
    if (depth < 32 || (convolution->filters <= 32 && depth <= 1024)) return true;
    return form_of(plan) == &MMA && !loses_with_int16(plan, layer) &&
           beats_tensor_core_product(plan, layer);
}

static void pass_operands(clq_launch *launch, const clq_convolution *convolution,
                          const clq_tensor *w) {
    const clq_tensor *x = &convolution->x, sums = clq_packed_column_sums(w);
    const int32_t steps[4] = {(int32_t)x->stride[1], (int32_t)x->stride[2], (int32_t)x->stride[3],
                              (int32_t)x->shape.size[3]};
    const int32_t sizes[4] = {
        (int32_t)clq_shape_count(&convolution->pixels), (int32_t)convolution->filters,
        (int32_t)clq_convolution_depth(convolution), (int32_t)clq_packed_depth(w)};
    clq_pass_bytes(launch, x);
    clq_pass_bytes(launch, w);
    clq_pass_parameter(launch, &sums, 0);
    clq_pass_image(launch, convolution);
    clq_pass_long(launch, x->stride[0]);
    clq_pass(launch, steps, sizeof steps);
    clq_pass_divisor(launch, convolution->pixels.size[2]);
    clq_pass_divisor(launch, convolution->pixels.size[1]);
    clq_pass(launch, sizes, sizeof sizes);
}

/* How the work is shared among teams. */
typedef struct {
    int chunk, shares, tile_pixels;
    int64_t steps, blocks, run, teams;
} thin_schedule;

/* With few tiles, a group's warps share each one's depth. With many, a team takes a run of them. */
static thin_schedule schedule_of(const clq_plan *plan, const clq_convolution *convolution) {
    const thin_form *form = form_of(plan);
    thin_schedule made = {.chunk = (int)clq_max(unit_of(convolution), 8), .shares = 1, .run = 1};
    made.steps = clq_divide_up(clq_convolution_depth(convolution),
                               (int64_t)made.chunk * form->chunks_in_a_step);
    made.blocks = clq_divide_up(convolution->filters, form->tile);
    made.tile_pixels = form->tile / code_size_of(convolution);
    const int64_t tiles = clq_divide_up(clq_shape_count(&convolution->pixels), made.tile_pixels);
    const int64_t resident = clq_resident_items(plan) / form->team;
    if (form == &MMA && made.steps >= WARPS && made.blocks * tiles * WARPS <= resident) {
        made.shares = WARPS;
    } else {
        const int64_t longest = code_size_of(convolution) > 1 ? LONGEST_WIDE_RUN : LONGEST_RUN;
        made.run = clq_max(clq_min(made.blocks * tiles / resident, longest), 1);
    }
    made.teams = made.blocks * clq_divide_up(tiles, made.run) * made.shares;
    return made;
}

bool clq_plan_thin(clq_plan *plan, clq_held_layer *layer, const clq_tensor *packed) {
    clq_convolution *convolution = &layer->convolution;
    clq_tensor *x = &convolution->x, w = *packed;
    if (!(reads_strides(convolution) || clq_plan_dense(plan, x, x->dtype)) ||
        !clq_plan_filter_columns(plan, &convolution->w, &w)) {
        return false;
    }
    const thin_form *form = form_of(plan);
    const thin_schedule schedule = schedule_of(plan, convolution);
    const int32_t run_pixels = (int32_t)schedule.run * schedule.tile_pixels;
    const int group = form == &MMA ? WARPS * form->team : clq_held_group(plan);

    clq_launch launch = clq_variant_launch(plan, plan->variant);
    launch.path = form->path;
    launch.any_group = form == &DOTS;
    clq_define(&launch, "CHUNK", schedule.chunk);
    clq_define(&launch, "UNIT", unit_of(convolution));
    clq_define(&launch, "GATHERS", gathers(convolution));
    clq_define(&launch, "ONE_STEP", form == &MMA && schedule.steps == 1);
    clq_define(&launch, "SHARES", schedule.shares);
    pass_operands(&launch, convolution, &w);
    clq_pass_divisor(&launch, schedule.blocks);
    clq_pass(&launch, &run_pixels, sizeof run_pixels);
    return clq_end_held_launch(plan, &launch, layer) &&
           clq_plan_launch(plan, &launch, clq_divide_up(schedule.teams * form->team, group), group);
}
