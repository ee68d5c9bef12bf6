/* The host's side of kernels/grouped/product.h. */
#ifndef CLQ_OPS_GROUPED_PRODUCT_H
#define CLQ_OPS_GROUPED_PRODUCT_H

#include "ops/common/formats.h"

/* What a kernel is chosen by. */
typedef struct {
    int64_t rows, columns, depth;
    int64_t group_size; /* a multiple of CLQ_GROUPED_PADDING if there is only one group */
    clq_format weights;
    clq_dtype input; /* int8, or x's float type; float32 if float inputs are smoothed */
    bool has_zero_points;
    bool in_terms; /* each row of float32 inputs has become two of `rows`, in bfloat16 */
} clq_grouped_case;

/* The case in terms, if it has float32 inputs and may be, or else as it is. */
clq_grouped_case clq_for_tensor_cores(const clq_grouped_case *job);

/* All on the device. */
typedef struct {
    clq_tensor packed;
    int64_t column_words;
    clq_tensor scales, zero_points; /* dense [groups, N], or absent */
} clq_grouped_weights;

/* Passes a kernel's GROUPED_PRODUCT, up to its EPILOGUE. */
void clq_pass_grouped_product(clq_launch *launch, const clq_grouped_case *job,
                              const clq_tensor *rows, const clq_grouped_weights *weights);

#endif
