/* The Hadamard rotation, which spreads a row's outliers over its other values.
 *
 * A row is cut into blocks of a power of two, and each gets fixed signs and a Walsh-Hadamard
 * transform. If values are left over, one more block, which ends with the row, is transformed after
 * those. So any width has an orthogonal map, and every value meets a whole block of others.
 * docs/reference/layers.md defines each step. */
#ifndef CLQ_OPS_QUANTIZE_HADAMARD_H
#define CLQ_OPS_QUANTIZE_HADAMARD_H

#include "plan/operator.h"

/* The option is the greatest size of a block, if it is given. */
bool clq_check_rotation(const clq_option *block_size, clq_status *status);

/* Replaces a dense x by its float32 rotation, if there is a `block_size`. It is first divided by
 * any `smoothing`, which is then absent. */
bool clq_plan_rotated(clq_plan *plan, const clq_option *block_size, clq_tensor *x,
                      clq_tensor *smoothing);

#endif
