#include "base/window.h"

#include <assert.h>

static int counted(const clq_shape *shape, int axis) {
    if (axis < 0) axis += shape->ndim;
    assert(axis >= 0 && axis < CLQ_MAX_DIMS);
    return axis;
}

clq_window clq_whole_window(const clq_shape *shape) {
    clq_window window = {.whole = *shape};
    for (int axis = 0; axis < shape->ndim; axis++) window.stop[axis] = shape->size[axis];
    return window;
}

bool clq_window_equal(const clq_window *a, const clq_window *b) {
    bool equal = a->whole.ndim == b->whole.ndim;
    for (int axis = 0; equal && axis < a->whole.ndim; axis++)
        equal = a->start[axis] == b->start[axis] && a->stop[axis] == b->stop[axis];
    return equal;
}

clq_shape clq_window_shape(const clq_window *window) {
    clq_shape shape = window->whole;
    for (int axis = 0; axis < shape.ndim; axis++) {
        shape.size[axis] = window->stop[axis] - window->start[axis];
    }
    return shape;
}

int64_t clq_window_start(const clq_window *window, int axis) {
    return window->start[counted(&window->whole, axis)];
}

int64_t clq_window_stop(const clq_window *window, int axis) {
    return window->stop[counted(&window->whole, axis)];
}

void clq_window_align(clq_window *window, int axis, int64_t step) {
    axis = counted(&window->whole, axis);
    window->start[axis] -= window->start[axis] % step;
    window->stop[axis] = clq_min(clq_round_up(window->stop[axis], step), window->whole.size[axis]);
}

void clq_window_widen(clq_window *window, int axis) {
    clq_window_align(window, axis, CLQ_TOO_LARGE);
}

clq_window clq_window_with_axis(const clq_window *window, int axis) {
    assert(window->whole.ndim < CLQ_MAX_DIMS);
    clq_window longer = *window;
    for (int later = axis; later < window->whole.ndim; later++) {
        longer.whole.size[later + 1] = window->whole.size[later];
        longer.start[later + 1] = window->start[later];
        longer.stop[later + 1] = window->stop[later];
    }
    longer.whole.ndim++;
    longer.start[axis] = 0;
    longer.whole.size[axis] = longer.stop[axis] = 1;
    return longer;
}

void clq_cut(clq_tensor *tensor, int axis, int64_t start, int64_t stop) {
    axis = counted(&tensor->shape, axis);
    tensor->shape.size[axis] = clq_min(stop, tensor->shape.size[axis]) - start;
    if (tensor->host) tensor->host += start * tensor->stride[axis];
    if (tensor->buffer) tensor->offset += start * tensor->stride[axis];
}

static void narrow_axis(clq_tensor *tensor, int axis, const clq_window *window, int window_axis) {
    if (clq_shape_size(&tensor->shape, axis) == 1 || -window_axis > window->whole.ndim) return;
    clq_cut(tensor, axis, clq_window_start(window, window_axis),
            clq_window_stop(window, window_axis));
}

void clq_narrow(clq_tensor *tensor, int spare, const clq_window *window, int window_spare) {
    for (int axis = -1 - spare; axis >= -tensor->shape.ndim; axis--) {
        narrow_axis(tensor, axis, window, axis + spare - window_spare);
    }
}

void clq_narrow_columns(clq_tensor *tensor, const clq_window *window) {
    narrow_axis(tensor, -1, window, -1);
}
