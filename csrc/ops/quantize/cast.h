/* Floats of one type to another, small ones included. */
#ifndef CLQ_OPS_QUANTIZE_CAST_H
#define CLQ_OPS_QUANTIZE_CAST_H

#include "base/format.h"
#include "ops/quantize/channels.h"

/* Between dense tensors, to nearest even, and saturating a small result. An element says what a
 * tensor's bytes are, and NULL leaves that to its type. */
bool clq_plan_cast(clq_plan *plan, const clq_tensor *from, const clq_element *from_element,
                   const clq_tensor *to, const clq_element *to_element);

/* ONNX's QuantizeLinear if `to` is a small float, and its DequantizeLinear if `from` is. */
bool clq_plan_scaled_cast(clq_plan *plan, const clq_tensor *from, const clq_tensor *to,
                          const clq_channels *channels, clq_tensor *scale, int rounding,
                          bool saturates);

/* What a kernel's random numbers start from, for elements that are counted from `first_index`. */
int64_t clq_random_key(int64_t seed, int64_t first_index);

/* For `narrow`. A part can count its elements only if it is cut along the first axis alone. */
void clq_narrow_indexes(clq_window *window, clq_option *first_index);

#endif
