#include "ops/nn/nn.h"

void clq_pass_codes(clq_launch *launch, const clq_tensor *codes) {
    const int32_t sign_bit = clq_sign_bit_of(codes);
    if (codes->dtype == CLQ_INT16) clq_define(launch, "WIDE_CODES", 1);
    clq_pass_tensor(launch, codes);
    clq_pass(launch, &sign_bit, sizeof sign_bit);
}

void clq_pass_int4(clq_launch *launch, const clq_option *first) {
    int32_t values[4];
    for (int i = 0; i < CLQ_COUNT(values); i++) values[i] = (int32_t)first[i].integer;
    clq_pass(launch, values, sizeof values);
}

void clq_pass_pooling(clq_launch *launch, const clq_pooling *pool) {
    clq_pass(launch, &pool->method, sizeof pool->method);
    clq_pass(launch, pool->fixed, sizeof pool->fixed);
    clq_pass(launch, pool->floating, sizeof pool->floating);
}

bool clq_check_table(const clq_tensor *table, clq_dtype codes, clq_status *status) {
    const int count = 1 << 8 * clq_dtypes[codes].size;
    return (table->shape.ndim == 1 && table->shape.size[0] == count) ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "table must have an entry for each code, with shape (%d,), but has shape %s",
                    count, clq_shape_text(&table->shape).text);
}

bool clq_describe_pool(const clq_tensor *x, const int64_t image[3], const int64_t pooled[3],
                       int64_t low, int64_t high, clq_layer *layer) {
    enum { LINE = 64 };
    const int64_t pixels = clq_times(pooled[0], pooled[1]);
    if (x->dtype == CLQ_INT16 || clq_count(x) == 0 ||
        clq_count(x) / x->shape.size[0] > CLQ_LARGEST_IMAGE ||
        clq_times(pixels, pooled[2]) > CLQ_LARGEST_IMAGE) {
        return false;
    }
    clq_descriptor *row = &layer->descriptor;
    const int sign_bit = clq_sign_bit(x->dtype);
    row->kind = CLQ_POOL_LAYER;
    row->x = (clq_image){(int)image[0], (int)image[1], (int)image[2]};
    row->result = (clq_image){(int)pooled[0], (int)pooled[1], (int)pooled[2]};
    row->stage = (clq_layer_stage){
        .zero_point = sign_bit, .low = (int)low + sign_bit, .high = (int)high + sign_bit};
    row->rows = (int)pixels;
    row->columns = (int)clq_divide_up(pooled[2], LINE);
    const int64_t area = (int64_t)row->taps.size[0] * row->taps.size[1];
    layer->x = *x;
    layer->cycles =
        pixels * row->columns * (row->pool.method == CLQ_MAX_POOL ? 10 + 2 * area : 50 + 7 * area);
    return true;
}

void clq_cut_placed(clq_tensor *tensor, int axis, int64_t origin, const clq_window *window) {
    const int64_t start = clq_max(window->start[axis] - origin, 0);
    const int64_t stop = clq_min(window->stop[axis] - origin, tensor->shape.size[axis]);
    if (start < stop) {
        clq_cut(tensor, axis, start, stop);
    } else {
        tensor->shape.size[axis] = 0;
    }
}
