/* Floats to the codes and scales of any format, and back. Every tensor is dense and on the device,
 * and a code has a byte to itself. */
#ifndef CLQ_OPS_QUANTIZE_ENCODE_H
#define CLQ_OPS_QUANTIZE_ENCODE_H

#include "base/format.h"
#include "plan/operator.h"

/* What a format has no use for is absent. */
typedef struct {
    clq_tensor codes;
    clq_tensor scales;       /* those of 8 bits are uint8 */
    clq_tensor shifts;       /* zero points or offsets, one for each scale */
    clq_tensor global_scale; /* to be read, it may be a single host element */
    clq_tensor table;
    clq_tensor permutation; /* only read, and optional: the column that each of the codes' is */
} clq_encoded;

/* Pure. The types and shapes of what a tensor of this shape becomes, with no table. */
clq_encoded clq_describe_encoded(const clq_format *format, const clq_shape *shape);

/* A ValueError unless the kernels can follow the format, with this table and static scale. Either
 * may be NULL or absent. */
bool clq_check_encoding(const clq_format *format, const clq_tensor *table,
                        const clq_tensor *static_scale, clq_status *status);

/* `static_scale` is one placed float32 that stands in for the scale of the whole tensor. It may be
 * NULL or absent. */
bool clq_plan_encode(clq_plan *plan, const clq_format *format, const clq_tensor *x,
                     const clq_tensor *static_scale, const clq_encoded *to);

/* The result may be of any float type. Where a two-level format is given a place for it, the
 * factor of the whole tensor is written there and left out of the result. */
bool clq_plan_fake_quantize(clq_plan *plan, const clq_format *format, const clq_tensor *x,
                            const clq_tensor *static_scale, const clq_tensor *table,
                            const clq_tensor *left_out, const clq_tensor *result);

/* An absent global scale is 1. */
bool clq_plan_decode(clq_plan *plan, const clq_format *format, const clq_encoded *from,
                     const clq_tensor *result);

#endif
