#include "ops/grouped/product.h"

/* From here on, the error bound has room for what kernels/grouped/terms.h loses. */
enum { LEAST_DEPTH_IN_TERMS = 128 };

bool clq_has_whole_weights(const clq_grouped_case *job) {
    return job->weights.element->kind == CLQ_INTEGER_ELEMENT && !job->has_offsets;
}

bool clq_has_byte_scales(const clq_format *weights) {
    return clq_element_of(weights->scale_dtype) != NULL;
}

/* bfloat16 has 7 bits of mantissa, of which a scale's own and a carry take their share. */
bool clq_suits_small_floats(const clq_grouped_case *job) {
    const clq_format *weights = &job->weights;
    const clq_element *scale = clq_element_of(weights->scale_dtype);
    if (weights->element->kind != CLQ_FLOAT_ELEMENT || job->input != CLQ_BFLOAT16) return false;
    return !scale || ((weights->group_size == 16 || weights->group_size == 32) &&
                      weights->element->mantissa_bits + scale->mantissa_bits < 7);
}

void clq_define_small_floats(clq_launch *launch, const clq_format *weights) {
    if (weights->element->kind != CLQ_FLOAT_ELEMENT) return;
    clq_define(launch, "WEIGHT_TRAITS", clq_element_traits(weights->element));
    if (!clq_has_byte_scales(weights)) return;
    clq_define(launch, "SCALE_TRAITS", clq_element_traits(clq_element_of(weights->scale_dtype)));
    clq_define(launch, "BLOCK_SIZE", (int)weights->group_size);
}

/* Small floats are decoded only to bfloat16, so float16 inputs need terms to meet them. */
clq_grouped_case clq_for_tensor_cores(const clq_grouped_case *job) {
    clq_grouped_case taken = *job;
    const bool needs_terms =
        job->input == CLQ_FLOAT32 || (job->input == CLQ_FLOAT16 && !clq_has_whole_weights(job));
    if (needs_terms && job->depth >= LEAST_DEPTH_IN_TERMS) {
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

void clq_pass_weight_meaning(clq_launch *launch, const clq_format *format,
                             const clq_grouped_weights *weights) {
    const clq_element *element = format->element, *scale = clq_element_of(format->scale_dtype);
    const int32_t traits[2] = {element->kind == CLQ_FLOAT_ELEMENT ? clq_element_traits(element) : 0,
                               scale ? clq_element_traits(scale) : 0};
    clq_define(launch, "SCALES_WEIGHTS", 1);
    clq_pass_tensor(launch, &weights->offsets);
    clq_pass_tensor(launch, &weights->table);
    clq_pass(launch, traits, sizeof traits);
}
