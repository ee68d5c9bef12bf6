#include <inttypes.h>

#include "ops/common/border.h"
#include "ops/common/checks.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { X, VALUE };
enum { MODE, TOP, RIGHT, BOTTOM, LEFT };
enum { CONSTANT, REPLICATE, UNDEFINED };
static const char *const MODES[] = {"constant", "replicate", "undefined", NULL};

#define TYPES (CLQ_CODES | CLQ_FLOATS | CLQ_ONLY(CLQ_INT32) | CLQ_ONLY(CLQ_UINT32))

/* One item to each element of the ring, so that the valid region costs nothing. */
static bool plan_ring(clq_plan *plan, clq_launch *launch, const clq_tensor *matrices,
                      const clq_border *border, bool replicates) {
    const int64_t height = clq_shape_size(&matrices->shape, -2);
    const int64_t width = clq_shape_size(&matrices->shape, -1);
    const int64_t valid_rows = height - border->top - border->bottom;
    const int64_t ring =
        (height - valid_rows) * width + valid_rows * (border->left + border->right);
    if (ring == 0) return true;

    clq_tensor planes = *matrices;
    planes.shape.ndim -= 2;
    clq_merge_axes(&planes, NULL);
    clq_tensor table;
    if (!clq_plan_axis_table(plan, &planes, &planes, planes.shape.ndim - 1, &table)) return false;
    const int64_t size = clq_item_size(matrices);
    const int64_t pairs[][2] = {
        {height, width},
        {matrices->stride[matrices->shape.ndim - 2] / size,
         matrices->stride[matrices->shape.ndim - 1] / size},
        {border->top, border->left},
        {border->bottom, border->right},
        {clq_shape_size(&planes.shape, -1), planes.stride[planes.shape.ndim - 1] / size},
    };
    clq_define_type(launch, "BITS", clq_bits_of(matrices->dtype));
    clq_pass_long(launch, replicates);
    clq_pass_tensor(launch, matrices);
    for (int i = 0; i < CLQ_COUNT(pairs); i++) clq_pass(launch, pairs[i], sizeof pairs[i]);
    clq_pass_tensor(launch, &table);
    clq_pass_long(launch, planes.shape.ndim - 1);
    return clq_plan_items(plan, launch, clq_count(&planes), ring);
}

bool clq_plan_zero_border(clq_plan *plan, const clq_tensor *matrices, const clq_border *border) {
    clq_launch launch = {.path = "acl/fill_border.cl", .role = CLQ_PLACING};
    clq_pass_parameter(&launch, &(clq_tensor){0}, 0);
    return plan_ring(plan, &launch, matrices, border, false);
}

static clq_border border_of(const clq_option *options) {
    return (clq_border){options[TOP].integer, options[RIGHT].integer, options[BOTTOM].integer,
                        options[LEFT].integer};
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[X];
    if (!clq_check_axes("x", x, 2, "[..., H, W]", status)) return false;
    const clq_border border = border_of(arguments->options);
    const int64_t height = clq_shape_size(&x->shape, -2);
    const int64_t width = clq_shape_size(&x->shape, -1);
    if (border.top > height - border.bottom || border.left > width - border.right) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "the border (top, right, bottom, left) = (%" PRId64 ", %" PRId64
                        ", %" PRId64 ", %" PRId64 ") does not fit x, "
                        "with shape %s. x includes its border; BorderSize.limit cuts one down",
                        border.top, border.right, border.bottom, border.left,
                        clq_shape_text(&x->shape).text);
    }
    const bool nothing_valid =
        border.top + border.bottom == height || border.left + border.right == width;
    if (arguments->options[MODE].integer == REPLICATE && nothing_valid && clq_count(x) > 0) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "the border covers all of x, with shape %s, and leaves nothing to "
                        "replicate. x includes its border",
                        clq_shape_text(&x->shape).text);
    }
    results[0] = clq_tensor_of(x->dtype, &x->shape);
    return true;
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const int64_t mode = arguments->options[MODE].integer;
    const clq_border border = border_of(arguments->options);
    clq_launch launch = {.path = "acl/fill_border.cl"};
    clq_pass_parameter(&launch, &arguments->operands[VALUE], 0);
    return mode == UNDEFINED || plan_ring(plan, &launch, &results[0], &border, mode == REPLICATE);
}

static bool any_strides(const clq_arguments *arguments, const clq_tensor *result) {
    (void)arguments;
    (void)result;
    return true;
}

const clq_operator clq_op_fill_border = {
    .name = "fill_border",
    .operands = {{"x", TYPES, CLQ_INITIAL}, {"value", CLQ_OPTIONAL | TYPES, CLQ_PARAMETER}},
    .options =
        {
            {.name = "mode", .kind = CLQ_WORD, .words = MODES},
            {.name = "top", .kind = CLQ_INTEGER},
            {.name = "right", .kind = CLQ_INTEGER},
            {.name = "bottom", .kind = CLQ_INTEGER},
            {.name = "left", .kind = CLQ_INTEGER},
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .writes_strided = any_strides,
};
