/* What the kernels of ops/conv/settle_ties.c share on the host. */
#ifndef CLQ_OPS_CONV_TIES_H
#define CLQ_OPS_CONV_TIES_H

#include "plan/operator.h"

enum { ESTIMATES, X, STARTS, TAPS, W, FILTERS, MARGINS, FRAGMENTS, STAGES };
enum { CHANNELS, X_SCALE, X_ZERO_POINT, SCALE, ZERO_POINT, DTYPE, WIDEST_SLOPE, WIDEST_BASE };
enum { CHUNK = 16, MOST_TERMS = 1 << 14 };

/* `codings` is x's sign bit and its zero point as uint8, and then the result's. */
bool clq_plan_ties_on_cores(clq_plan *plan, const clq_arguments *arguments,
                            const int32_t codings[4], const clq_tensor *result);

/* Whether the call is for the kernel below, which needs FRAGMENTS and STAGES but no ESTIMATES. */
bool clq_makes_own_estimates(const clq_device *device, const clq_arguments *arguments);
bool clq_plan_ties_on_hopper(clq_plan *plan, const clq_arguments *arguments,
                             const int32_t codings[4], const clq_tensor *result);

#endif
