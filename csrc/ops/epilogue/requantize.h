/* The epilogue as a kernel of its own, for sums that are in memory. */
#ifndef CLQ_OPS_EPILOGUE_REQUANTIZE_H
#define CLQ_OPS_EPILOGUE_REQUANTIZE_H

#include "ops/epilogue/epilogue.h"

/* The sums are dense int32. */
bool clq_plan_requantize(clq_plan *plan, const clq_tensor *sums, const clq_output *output);

/* For an output with wide sums: see kernels/epilogue/wide_requantize.cl. The sums are dense int64,
 * or dense int32 [runs, ...] from the planes of a, and perhaps of b. */
bool clq_plan_wide_requantize(clq_plan *plan, const clq_tensor *sums, int b_planes,
                              const clq_output *output);

#endif
