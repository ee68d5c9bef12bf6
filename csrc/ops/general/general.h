/* What the general operators share. They are the steps round a model's quantized body. Types,
 * functions and sizes are all arguments of their kernels, so each operator has one program. */
#ifndef CLQ_OPS_GENERAL_GENERAL_H
#define CLQ_OPS_GENERAL_GENERAL_H

#include "../kernels/general/names.h"
#include "plan/operator.h"
#include "plan/segments.h"

#define CLQ_WORD_OF(name) #name,

/* Those whose values fit a long. */
#define CLQ_INTEGERS (CLQ_CODES | CLQ_ONLY(CLQ_INT32) | CLQ_ONLY(CLQ_UINT32) | CLQ_ONLY(CLQ_INT64))
#define CLQ_NUMBERS (CLQ_INTEGERS | CLQ_ONLY(CLQ_BOOL) | CLQ_ONLY(CLQ_FLOAT32))

static inline bool clq_holds_floats(const clq_tensor *tensor) {
    return clq_dtypes[tensor->dtype].kind == 'f';
}

/* For a kernel's TYPED_INPUT or TYPED_OUTPUT. */
void clq_pass_typed(clq_launch *launch, const clq_tensor *tensor);

/* Launches a kernel that ends with STREAMS. Unlike clq_plan_stream, it makes no size a constant. */
bool clq_plan_runs(clq_plan *plan, clq_launch *launch, const clq_segments *segments, int team);

/* The same, for a kernel that maps each of these rows a vector at a time. */
bool clq_plan_rows(clq_plan *plan, clq_launch *launch, int64_t rows, int64_t length);

/* A ValueError unless they broadcast. Describes a result of this type. */
bool clq_check_pair(const clq_tensor *a, const clq_tensor *b, clq_dtype dtype, clq_tensor *result,
                    clq_status *status);

/* Launches a kernel that ends with PAIRS. a and b have any strides, and broadcast to the result. */
bool clq_plan_pairs(clq_plan *plan, clq_launch *launch, const clq_tensor *a, const clq_tensor *b,
                    const clq_tensor *result);

#endif
