/* The epilogue as a kernel of its own, for sums that are in memory. */
#ifndef CLQ_OPS_EPILOGUE_REQUANTIZE_H
#define CLQ_OPS_EPILOGUE_REQUANTIZE_H

#include "ops/epilogue/epilogue.h"

/* The sums are dense int32. */
bool clq_plan_requantize(clq_plan *plan, const clq_tensor *sums, const clq_output *output);

#endif
