/* The host's side of kernels/grouped/product.h. */
#ifndef CLQ_OPS_GROUPED_PRODUCT_H
#define CLQ_OPS_GROUPED_PRODUCT_H

#include "ops/accumulator/accumulator.h"
#include "ops/common/formats.h"

/* What a kernel is chosen by. */
typedef struct {
    int64_t rows, columns, depth;
    int64_t group_size; /* a multiple of CLQ_GROUPED_PADDING if there is only one group */
    clq_format weights;
    clq_dtype input; /* int8, or x's float type; float32 if float inputs are smoothed */
    bool has_zero_points, has_offsets;
    /* x is the floats that an input format's codes stand for. A row's sums must then have the same
     * order whatever the number of rows, so K is never split. */
    bool x_is_decoded;
    bool in_terms; /* each row of float32 inputs has become two of `rows`, in bfloat16 */
    clq_accumulator accumulator; /* of each group's sum of codes */
} clq_grouped_case;

/* Whether the weights less their zero points are all integers, whose sums a kernel may scale. */
bool clq_has_whole_weights(const clq_grouped_case *job);

/* Whether the scales are bytes, four to a word. */
bool clq_has_byte_scales(const clq_format *weights);

/* Whether kernels/grouped/nvidia_small_floats.h decodes its weights, and then what that needs. */
bool clq_suits_small_floats(const clq_grouped_case *job);
void clq_define_small_floats(clq_launch *launch, const clq_format *weights);

/* The case in terms, if its inputs need that and may be, or else as it is. */
clq_grouped_case clq_for_tensor_cores(const clq_grouped_case *job);

/* All on the device. */
typedef struct {
    clq_tensor packed;
    int64_t column_words;
    clq_tensor scales, zero_points, offsets; /* dense [groups, N], or absent */
    clq_tensor table;
} clq_grouped_weights;

/* Passes a kernel's GROUPED_PRODUCT, up to its EPILOGUE. */
void clq_pass_grouped_product(clq_launch *launch, const clq_grouped_case *job,
                              const clq_tensor *rows, const clq_grouped_weights *weights);

/* For kernels/grouped/scaled_weights.h. It comes after the EPILOGUE. */
void clq_pass_weight_meaning(clq_launch *launch, const clq_format *format,
                             const clq_grouped_weights *weights);

#endif
