/* Changes of layout on the device. */
#ifndef CLQ_PLAN_COPY_H
#define CLQ_PLAN_COPY_H

#include "plan/plan.h"

/* Any strides, one shape, no overlap. The types are equal, or are float32 and float64. */
bool clq_plan_copy(clq_plan *plan, const clq_tensor *from, const clq_tensor *to);

/* Replaces the tensor by a dense copy of this type, unless it is one already. */
bool clq_plan_dense(clq_plan *plan, clq_tensor *tensor, clq_dtype dtype);

/* The same, but a stack of matrices whose transposes are dense may stay as it is. */
bool clq_plan_matrices(clq_plan *plan, clq_tensor *tensor);

/* Readies a parameter for clq_pass_parameter: one element, or dense in the given shape. */
bool clq_plan_parameter(clq_plan *plan, clq_tensor *tensor, const clq_shape *shape);

/* The sizes and both tensors' strides along their first `axes`, for kernels/common/axes.h. */
bool clq_plan_axis_table(clq_plan *plan, const clq_tensor *from, const clq_tensor *to, int axes,
                         clq_tensor *table);

#endif
