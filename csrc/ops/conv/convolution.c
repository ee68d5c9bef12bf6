#include "ops/conv/convolution.h"

#include <inttypes.h>

#include "ops/common/matrices.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { X, W };

/* Keeps a padded image's coordinates within a kernel's 32 bits. */
enum { LARGEST_SIZE = 1 << 29 };

const char *const clq_image_layouts[] = {"nhwc", "nchw", NULL};

static const int TO_CHANNELS_LAST[] = {0, 2, 3, 1}, TO_CHANNELS_FIRST[] = {0, 3, 1, 2};

static int64_t reach_of(const clq_convolution *convolution, int axis) {
    return (convolution->w.shape.size[1 + axis] - 1) * convolution->dilation[axis] + 1;
}

static void settle_axis(clq_convolution *convolution, const clq_option *options, int axis) {
    const int64_t size = convolution->x.shape.size[1 + axis];
    const int64_t stride = convolution->stride[axis] = options[CLQ_CONV_STRIDE + axis].integer;
    convolution->dilation[axis] = options[CLQ_CONV_DILATION + axis].integer;
    int64_t *before = &convolution->before[axis], *outputs = &convolution->pixels.size[1 + axis];
    *before = options[CLQ_CONV_BEFORE + axis].integer;
    if (options[CLQ_CONV_SIZE + axis].given) {
        *outputs = options[CLQ_CONV_SIZE + axis].integer;
    } else if (options[CLQ_CONV_SAME].integer) {
        *outputs = clq_divide_up(size, stride);
        *before = clq_max((*outputs - 1) * stride + reach_of(convolution, axis) - size, 0) / 2;
    } else {
        const int64_t slack =
            *before + size + options[CLQ_CONV_AFTER + axis].integer - reach_of(convolution, axis);
        *outputs = slack < 0 ? -1 : slack / stride + 1;
    }
}

clq_convolution clq_convolution_of(const clq_arguments *arguments) {
    const clq_tensor *operands = arguments->operands;
    const bool channels_first = arguments->options[CLQ_CONV_LAYOUT].integer != 0;
    clq_convolution convolution = {
        .x = channels_first ? clq_permuted(&operands[X], TO_CHANNELS_LAST) : operands[X],
        .w = channels_first ? clq_permuted(&operands[W], TO_CHANNELS_LAST) : operands[W],
        .channels_first = channels_first,
        .groups = arguments->options[CLQ_CONV_GROUPS].integer,
        .filters = operands[W].shape.size[0],
        .pixels = {3, {operands[X].shape.size[0]}},
    };
    for (int axis = 0; axis < 2; axis++) settle_axis(&convolution, arguments->options, axis);
    return convolution;
}

clq_tensor clq_convolution_result(const clq_convolution *convolution, clq_dtype dtype) {
    const clq_shape shape = clq_shape_with(&convolution->pixels, convolution->filters);
    const clq_tensor last = clq_tensor_of(dtype, &shape);
    const clq_tensor first = clq_permuted(&last, TO_CHANNELS_FIRST);
    return convolution->channels_first ? clq_tensor_of(dtype, &first.shape) : last;
}

static bool check_range(const char *name, int64_t value, int64_t least, clq_status *status) {
    return (value >= least && value <= LARGEST_SIZE) ||
           clq_fail(status, CLQ_VALUE_ERROR, "%s must be from %" PRId64 " to 2**29, not %" PRId64,
                    name, least, value);
}

static bool check_options(const clq_option *options, clq_status *status) {
    for (int axis = 0; axis < 2; axis++) {
        if (!check_range("stride", options[CLQ_CONV_STRIDE + axis].integer, 1, status) ||
            !check_range("dilation", options[CLQ_CONV_DILATION + axis].integer, 1, status) ||
            !check_range("padding", options[CLQ_CONV_BEFORE + axis].integer, 0, status) ||
            !check_range("padding", options[CLQ_CONV_AFTER + axis].integer, 0, status)) {
            return false;
        }
    }
    return check_range("groups", options[CLQ_CONV_GROUPS].integer, 1, status);
}

static bool check_axes(const clq_arguments *arguments, clq_status *status) {
    static const char *const orders[][2] = {{"[N, H, W, C]", "[O, KH, KW, C / groups]"},
                                            {"[N, C, H, W]", "[O, C / groups, KH, KW]"}};
    const int64_t layout = arguments->options[CLQ_CONV_LAYOUT].integer;
    for (int i = X; i <= W; i++) {
        const clq_shape *shape = &arguments->operands[i].shape;
        if (shape->ndim != 4) {
            return clq_fail(status, CLQ_VALUE_ERROR,
                            "%s must have shape %s for layout=\"%s\", not %s", i == X ? "x" : "w",
                            orders[layout][i], clq_image_layouts[layout],
                            clq_shape_text(shape).text);
        }
        for (int axis = 1; axis < 4; axis++) {
            if (!check_range("the height, the width and the channels", shape->size[axis], 0,
                             status))
                return false;
        }
    }
    return true;
}

static bool check_channels(const clq_convolution *convolution, const clq_tensor *operands,
                           clq_status *status) {
    const int64_t channels = convolution->x.shape.size[3], groups = convolution->groups;
    if (convolution->w.shape.size[3] * groups != channels) {
        const bool other_layout_fits =
            operands[W].shape.size[convolution->channels_first ? 3 : 1] * groups ==
            operands[X].shape.size[convolution->channels_first ? 3 : 1];
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "x has %" PRId64 " channels, but w has %" PRId64 " for each of %" PRId64
                        " groups. x has shape %s and w has shape %s%s",
                        channels, convolution->w.shape.size[3], groups,
                        clq_shape_text(&operands[X].shape).text,
                        clq_shape_text(&operands[W].shape).text,
                        other_layout_fits ? ": did you mean the other layout?" : "");
    }
    return convolution->filters % groups == 0 ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "groups must divide w's %" PRId64 " filters, but is %" PRId64,
                    convolution->filters, groups);
}

bool clq_check_convolution(const clq_arguments *arguments, clq_status *status) {
    if (!check_axes(arguments, status) || !check_options(arguments->options, status)) return false;
    const clq_convolution convolution = clq_convolution_of(arguments);
    if (!check_channels(&convolution, arguments->operands, status)) return false;
    for (int axis = 0; axis < 2; axis++) {
        if (!check_range("the filter's size", convolution.w.shape.size[1 + axis], 1, status) ||
            !check_range("the dilated filter's size", reach_of(&convolution, axis), 1, status)) {
            return false;
        }
        if (convolution.pixels.size[1 + axis] < 0) {
            return clq_fail(status, CLQ_VALUE_ERROR,
                            "the filter spans %" PRId64 " %s, but x has %" PRId64
                            " and too little padding. Use padding=\"same\"",
                            reach_of(&convolution, axis), axis ? "columns" : "rows",
                            convolution.x.shape.size[1 + axis]);
        }
    }
    return clq_check_product_size(
        clq_shape_count(&convolution.pixels), convolution.filters,
        clq_times(clq_convolution_depth(&convolution), clq_item_size(&convolution.x)), status);
}

clq_window clq_narrow_convolution(clq_arguments *arguments, clq_window *window) {
    const clq_convolution convolution = clq_convolution_of(arguments);
    if (convolution.groups > 1) clq_window_widen(window, convolution.channels_first ? 1 : 3);
    clq_window last = *window;
    for (int axis = 0; convolution.channels_first && axis < 4; axis++) {
        last.whole.size[axis] = window->whole.size[TO_CHANNELS_LAST[axis]];
        last.start[axis] = window->start[TO_CHANNELS_LAST[axis]];
        last.stop[axis] = window->stop[TO_CHANNELS_LAST[axis]];
    }
    clq_cut(&arguments->operands[X], 0, last.start[0], last.stop[0]);
    clq_cut(&arguments->operands[W], 0, last.start[3], last.stop[3]);
    for (int axis = 0; axis < 2; axis++) {
        arguments->options[CLQ_CONV_BEFORE + axis].integer =
            convolution.before[axis] - last.start[1 + axis] * convolution.stride[axis];
        arguments->options[CLQ_CONV_SIZE + axis] =
            (clq_option){.given = true, .integer = last.stop[1 + axis] - last.start[1 + axis]};
    }
    return last;
}

bool clq_begin_convolution(clq_plan *plan, clq_convolution *convolution, const clq_tensor *result,
                           clq_tensor *computed) {
    const clq_shape shape = clq_shape_with(&convolution->pixels, convolution->filters);
    *computed = convolution->channels_first ? clq_tensor_of(result->dtype, &shape) : *result;
    return (convolution->keeps_strides ||
            clq_plan_dense(plan, &convolution->x, clq_computed_type(convolution->x.dtype))) &&
           (!convolution->channels_first || clq_plan_allocate(plan, computed));
}

bool clq_end_convolution(clq_plan *plan, const clq_convolution *convolution,
                         const clq_tensor *computed, const clq_tensor *result) {
    const clq_tensor turned = clq_permuted(computed, TO_CHANNELS_FIRST);
    return !convolution->channels_first || clq_plan_copy(plan, &turned, result);
}

void clq_pass_image(clq_launch *launch, const clq_convolution *convolution) {
    const int64_t *x = convolution->x.shape.size, *w = convolution->w.shape.size,
                  *pixels = convolution->pixels.size;
    const int64_t quads[][4] = {
        {x[1], x[2], pixels[1], pixels[2]},
        {w[1], w[2], convolution->before[0], convolution->before[1]},
        {convolution->stride[0], convolution->stride[1], convolution->dilation[0],
         convolution->dilation[1]},
    };
    for (int i = 0; i < CLQ_COUNT(quads); i++) {
        const int32_t quad[4] = {(int32_t)quads[i][0], (int32_t)quads[i][1], (int32_t)quads[i][2],
                                 (int32_t)quads[i][3]};
        clq_pass(launch, quad, sizeof quad);
    }
}

/* About what the last cache holds. A simulation takes little, so that small tests have many parts.
 */
int64_t clq_workspace_size(const clq_plan *plan) {
    if (plan->context->simulating) return 1 << 13;
    return clq_plans_for_cpu(plan) ? 1 << 22 : 1 << 25;
}
