#include "ops/grouped/product.h"

/* From here on, the error bound has room for what kernels/grouped/terms.h loses. */
enum { LEAST_DEPTH_IN_TERMS = 128 };

clq_grouped_case clq_for_tensor_cores(const clq_grouped_case *job) {
    clq_grouped_case taken = *job;
    if (job->input == CLQ_FLOAT32 && job->depth >= LEAST_DEPTH_IN_TERMS) {
        taken.rows *= 2;
        taken.input = CLQ_BFLOAT16;
        taken.in_terms = true;
    }
    return taken;
}

void clq_pass_grouped_product(clq_launch *launch, const clq_grouped_case *job,
                              const clq_tensor *rows, const clq_grouped_weights *weights) {
    const int32_t sizes[4] = {(int32_t)job->rows, (int32_t)job->columns, (int32_t)job->depth,
                              (int32_t)job->group_size};
    clq_define_type(launch, "X", rows->dtype);
    if (job->in_terms) clq_define(launch, "X_TERMS", 2);
    clq_define_format(launch, &job->weights);
    clq_pass_tensor(launch, rows);
    clq_pass_bytes(launch, &weights->packed);
    clq_pass_tensor(launch, &weights->scales);
    clq_pass_tensor(launch, &weights->zero_points);
    clq_pass(launch, sizes, sizeof sizes);
    clq_pass_long(launch, rows->shape.size[1]);
    clq_pass_long(launch, weights->column_words);
    clq_pass_long(launch, job->input == CLQ_INT8);
}
