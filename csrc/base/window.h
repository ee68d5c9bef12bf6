/* A window is a range along each axis of a result. Cutting the operands to match gives a smaller
 * call of the same operator, so no kernel needs to know of windows. */
#ifndef CLQ_BASE_WINDOW_H
#define CLQ_BASE_WINDOW_H

#include "base/tensor.h"

typedef struct {
    clq_shape whole;
    int64_t start[CLQ_MAX_DIMS], stop[CLQ_MAX_DIMS];
} clq_window;

clq_window clq_whole_window(const clq_shape *shape);
clq_shape clq_window_shape(const clq_window *window);
bool clq_window_equal(const clq_window *a, const clq_window *b);

/* Axes may count from the end. */
int64_t clq_window_start(const clq_window *window, int axis);
int64_t clq_window_stop(const clq_window *window, int axis);

/* Moves both ends outwards to a multiple of `step`, or to the end of the axis. */
void clq_window_align(clq_window *window, int axis, int64_t step);
void clq_window_widen(clq_window *window, int axis);

/* With a new axis of size 1 in that place. */
clq_window clq_window_with_axis(const clq_window *window, int axis);

/* Keeps [start, stop) of an axis, or what the axis has of it. */
void clq_cut(clq_tensor *tensor, int axis, int64_t start, int64_t stop);

/* Cuts a tensor as the window does the result. Less their last `spare` and `window_spare` axes,
 * the two line up from the right. An axis of size 1 is broadcast, so it stays as it is. */
void clq_narrow(clq_tensor *tensor, int spare, const clq_window *window, int window_spare);

/* Cuts the last axis alone. */
void clq_narrow_columns(clq_tensor *tensor, const clq_window *window);

#endif
