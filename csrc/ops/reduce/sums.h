/* Sums of 8-bit rows and columns, which the zero-point terms of a product need too. */
#ifndef CLQ_OPS_REDUCE_SUMS_H
#define CLQ_OPS_REDUCE_SUMS_H

#include "ops/reduce/reduction.h"

/* Whole rows or columns of CLQ_MATRICES, wrapping in int32. */
bool clq_plan_row_sums(clq_plan *plan, const clq_tensor *a, const clq_tensor *sums);
bool clq_plan_column_sums(clq_plan *plan, const clq_tensor *b, const clq_tensor *sums);

/* Adds up int32 partials, with `before` or `after` 1, exactly and multiplies by `scalar`. With an
 * `overflow_message`, a total that does not fit int32 stops the run before `sums` is written;
 * without one, it wraps. */
bool clq_plan_totals(clq_plan *plan, const clq_partials *partials, int64_t scalar,
                     const char *overflow_message, const clq_tensor *sums);

#endif
