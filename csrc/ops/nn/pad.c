/* Constant padding, as copies: of the value into each margin, and of x into what is left. */
#include <inttypes.h>

#include "ops/chain/layer.h"
#include "ops/nn/nn.h"
#include "plan/copy.h"

enum { X, VALUE };
enum { MOST_AXES = 16, AFTER = MOST_AXES };

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[X], *value = &arguments->operands[VALUE];
    if (x->shape.ndim > MOST_AXES) {
        return clq_fail(status, CLQ_VALUE_ERROR, "x has %d axes. Reshape it to %d at most",
                        x->shape.ndim, MOST_AXES);
    }
    if (value->dtype != x->dtype || value->shape.ndim != 0) {
        return clq_fail(status, CLQ_TYPE_ERROR, "value must be one number of x's type");
    }
    clq_shape shape = x->shape;
    for (int axis = 0; axis < shape.ndim; axis++) {
        const int64_t before = arguments->options[axis].integer;
        const int64_t after = arguments->options[AFTER + axis].integer;
        if (clq_min(before, after) < 0 || clq_max(before, after) > INT32_MAX) {
            return clq_fail(status, CLQ_VALUE_ERROR,
                            "widths must be from 0 to 2**31 - 1, but axis %d has (%" PRId64
                            ", %" PRId64 "). To crop, slice x",
                            axis, before, after);
        }
        shape.size[axis] += before + after;
    }
    results[0] = clq_tensor_of(x->dtype, &shape);
    return true;
}

static bool plan_margin(clq_plan *plan, const clq_tensor *value, const clq_tensor *box, int axis,
                        int64_t start, int64_t stop) {
    clq_tensor margin = *box;
    clq_cut(&margin, axis, start, stop);
    const clq_tensor repeated = clq_broadcast_to(value, &margin.shape);
    return clq_plan_copy(plan, &repeated, &margin);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *x = &arguments->operands[X], *value = &arguments->operands[VALUE];
    clq_tensor box = results[0];
    for (int axis = 0; axis < x->shape.ndim; axis++) {
        const int64_t size = box.shape.size[axis];
        const int64_t start = clq_min(arguments->options[axis].integer, size);
        const int64_t stop = start + x->shape.size[axis];
        if (!plan_margin(plan, value, &box, axis, 0, start) ||
            !plan_margin(plan, value, &box, axis, stop, size)) {
            return false;
        }
        clq_cut(&box, axis, start, stop);
    }
    return clq_plan_copy(plan, x, &box);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    for (int axis = 0; axis < window->whole.ndim; axis++) {
        int64_t *before = &arguments->options[axis].integer;
        clq_cut_placed(&arguments->operands[X], axis, *before, window);
        *before = clq_max(*before - window->start[axis], 0);
    }
}

/* A border round [N, H, W, C] images. */
static bool as_layer(const clq_variant *variant, const clq_arguments *arguments,
                     const clq_tensor *result, clq_layer *layer) {
    (void)variant;
    const clq_tensor *x = &arguments->operands[X], *value = &arguments->operands[VALUE];
    const int64_t *size = result->shape.size;
    if (x->shape.ndim != 4 || size[0] != x->shape.size[0] || size[3] != x->shape.size[3] ||
        !value->host || clq_item_size(x) != 1 ||
        clq_shape_product(&result->shape, 1, 4) > CLQ_LARGEST_IMAGE) {
        return false;
    }
    clq_descriptor *row = &layer->descriptor;
    row->x = row->result = (clq_image){(int)size[1], (int)size[2], (int)size[3]};
    for (int i = 0; i < 2; i++) row->taps.before[i] = (int)arguments->options[1 + i].integer;
    row->x_zero_point = (int)clq_scalar_bits(value) ^ clq_sign_bit(x->dtype);
    layer->is_bordered = true;
    return clq_describe_copy(x, layer);
}

#define WIDTH(side, axis) CLQ_INTEGER_OPTION(side #axis)
#define FOUR(side, a, b, c, d) WIDTH(side, a), WIDTH(side, b), WIDTH(side, c), WIDTH(side, d)
#define WIDTHS(side) \
    FOUR(side, 0, 1, 2, 3), FOUR(side, 4, 5, 6, 7), FOUR(side, 8, 9, 10, 11), \
        FOUR(side, 12, 13, 14, 15)

const clq_operator clq_op_nn_pad = {
    .name = "nn_pad",
    .operands = {{"x", CLQ_MOVABLE, CLQ_STRIDED}, {"value", CLQ_MOVABLE, CLQ_STRIDED}},
    .options = {WIDTHS("before"), WIDTHS("after")},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
    .as_layer = as_layer,
};
