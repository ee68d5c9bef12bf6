/* Floats to codes, for the operators that quantize on the way to something else. */
#ifndef CLQ_OPS_QUANTIZE_QUANTIZE_H
#define CLQ_OPS_QUANTIZE_QUANTIZE_H

#include "ops/chain/layer.h"
#include "plan/operator.h"

typedef enum { CLQ_HALF_EVEN, CLQ_HALF_AWAY } clq_rounding;
extern const char *const clq_roundings[];

/* A value whose steps are NaN, or whose magnitude is over `reach`, counts as `stray` steps. */
#define CLQ_STRAY_OPTIONS CLQ_FLOATING_OPTION("stray"), CLQ_FLOATING_OPTION("reach")
clq_strays clq_strays_of(const clq_option *both);

/* One scale, no zero point, ties to even and all of int8's or int16's range. */
bool clq_plan_quantize_tensor(clq_plan *plan, const clq_tensor *x, clq_tensor *scale,
                              const clq_tensor *codes);

typedef struct {
    int rounding;
    bool by_reciprocal; /* multiplies by 127 / max|x|, as TFLite does, instead of dividing */
    const clq_tensor *smoothing;   /* dense float32 [W] that x is first divided by, or NULL */
    const clq_tensor *fixed_scale; /* a placed single value in place of each row's own, or NULL */
} clq_row_quantizing;

/* `codes` are int8, int16 or float32, and their rows may be longer than x's: zeros fill them.
 * `scales` is NULL with a fixed scale. */
bool clq_plan_quantize_rows(clq_plan *plan, const clq_tensor *x, const clq_row_quantizing *how,
                            const clq_tensor *codes, const clq_tensor *scales);

/* x times or over dense float32 [W] `factors`, which may be absent. The result is of any float
 * type, and zeros fill its rows if they are longer than x's. */
bool clq_plan_scale_columns(clq_plan *plan, const clq_tensor *x, const clq_tensor *factors,
                            bool divides, const clq_tensor *result);

/* Splits dense scales. `refused`, if it has a buffer, is a flag for a scale that has no such form.
 */
bool clq_plan_multipliers(clq_plan *plan, const clq_tensor *scale, const clq_tensor *multipliers,
                          const clq_tensor *shifts, const clq_tensor *refused);

#endif
