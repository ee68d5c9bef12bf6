/* What the check and narrow functions of many operators share. */
#ifndef CLQ_OPS_COMMON_CHECKS_H
#define CLQ_OPS_COMMON_CHECKS_H

#include "plan/operator.h"

/* A ValueError unless the operand has at least this many axes. */
bool clq_check_axes(const char *name, const clq_tensor *operand, int axes, const char *expected,
                    clq_status *status);

/* A ValueError unless the parameter, if given, broadcasts to one value `per` element of `shape`. */
bool clq_check_parameter(const char *name, const clq_tensor *parameter, const clq_shape *shape,
                         const char *per, clq_status *status);

/* A ValueError unless the vector, if given, has exactly one value per column. */
bool clq_check_per_column(const char *name, const clq_tensor *vector, int64_t columns,
                          clq_status *status);

/* For an operator whose operands all broadcast to its results. */
void clq_narrow_elementwise(clq_arguments *arguments, clq_window *window);

/* A TypeError unless the zero point, if given, has its codes' type. */
bool clq_check_zero_point(const char *name, const clq_tensor *zero_point, clq_dtype dtype,
                          clq_status *status);

/* Varied bytes for known-answer checks; the first two are the extremes. */
void clq_fill_with_pattern(int8_t *bytes, int count);

#endif
