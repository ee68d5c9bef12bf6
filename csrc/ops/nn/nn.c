#include "ops/nn/nn.h"

void clq_pass_codes(clq_launch *launch, const clq_tensor *codes) {
    const int32_t sign_bit = codes->dtype == CLQ_INT8 ? 128 : 0;
    clq_pass_tensor(launch, codes);
    clq_pass(launch, &sign_bit, sizeof sign_bit);
}

void clq_pass_int4(clq_launch *launch, const clq_option *first) {
    int32_t values[4];
    for (int i = 0; i < CLQ_COUNT(values); i++) values[i] = (int32_t)first[i].integer;
    clq_pass(launch, values, sizeof values);
}

bool clq_check_table(const clq_tensor *table, clq_status *status) {
    return (table->shape.ndim == 1 && table->shape.size[0] == 256) ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "table must have an entry for each code, with shape (256,), but has shape %s",
                    clq_shape_text(&table->shape).text);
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
