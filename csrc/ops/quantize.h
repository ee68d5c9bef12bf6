/* Floats to codes, for the operators that quantize on the way to something else. */
#ifndef CLQ_OPS_QUANTIZE_H
#define CLQ_OPS_QUANTIZE_H

#include "plan/operator.h"

typedef enum { CLQ_HALF_EVEN, CLQ_HALF_AWAY } clq_rounding;
extern const char *const clq_roundings[];

/* One scale, no zero point, ties to even and all of int8's range. */
bool clq_plan_quantize_tensor(clq_plan *plan, const clq_tensor *x, clq_tensor *scale,
                              const clq_tensor *codes);

/* `by_reciprocal` multiplies by 127 / max|x|, as TFLite does, instead of dividing by the scale. */
bool clq_plan_quantize_rows(clq_plan *plan, const clq_tensor *x, int rounding, bool by_reciprocal,
                            const clq_tensor *codes, const clq_tensor *scales);

/* Splits dense scales. `refused`, if it has a buffer, is a flag for a scale that has no such form.
 */
bool clq_plan_multipliers(clq_plan *plan, const clq_tensor *scale, const clq_tensor *multipliers,
                          const clq_tensor *shifts, const clq_tensor *refused);

#endif
