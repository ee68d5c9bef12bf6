/* How x reaches the grouped product in a format of its own.
 *
 * Integers with one scale to a row meet integer weights as byte codes, whose sums are exact. All
 * else becomes the floats that its codes stand for. Those are bfloat16, which tensor cores take, if
 * that is exact once a float32 scale of the row or the tensor is left to the stage. */
#ifndef CLQ_OPS_GROUPED_INPUTS_H
#define CLQ_OPS_GROUPED_INPUTS_H

#include "ops/quantize/encode.h"

typedef struct {
    clq_format format;
    clq_tensor *static_scale; /* it and the table may be absent */
    const clq_tensor *table;
} clq_input_format;

/* From grouped_linear's arguments. */
clq_input_format clq_input_format_of(clq_arguments *arguments);

/* Whether its codes are whole numbers with a float32 scale for each row, or one for all. */
bool clq_has_whole_rows(const clq_format *format);

/* Whether it is `quantize_rows`' own, or with a static scale `quantize`'s. */
bool clq_is_plain_int8(const clq_format *format);

/* Whether a row's codes depend on the other rows, or on its place among them. */
bool clq_ties_rows(const clq_format *format, const clq_tensor *static_scale);

/* Each of these replaces a dense [M, K] x. Absent factors or an absent order leave it as it is. */
bool clq_plan_permuted(clq_plan *plan, clq_tensor *x, const clq_tensor *order);
bool clq_plan_smoothed(clq_plan *plan, clq_tensor *x, clq_tensor *factors); /* then absent */

/* It sets `row_scales` if it leaves them out of the values. */
bool clq_plan_input_values(clq_plan *plan, const clq_input_format *inputs, clq_tensor *x,
                           clq_tensor *row_scales);

/* Allocates and fills `encoded`. */
bool clq_plan_input_codes(clq_plan *plan, const clq_input_format *inputs, const clq_tensor *x,
                          clq_encoded *encoded);

/* Fills `rows`, which are int8, bfloat16 or float32 and may be longer than x's, with the values of
 * x's codes, and sets `row_scales` to their scales: a float32 for each row, or one for all. */
bool clq_plan_code_values(clq_plan *plan, const clq_input_format *inputs, const clq_tensor *x,
                          const clq_tensor *rows, clq_tensor *row_scales);

#endif
