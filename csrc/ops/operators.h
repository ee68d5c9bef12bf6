/* Every operator, for the binding to look up by name. */
#ifndef CLQ_OPS_OPERATORS_H
#define CLQ_OPS_OPERATORS_H

#include "plan/operator.h"

/* setup.py lists each `const clq_operator` under csrc/ops here. NULL follows the last. */
extern const clq_operator *const clq_operators[];

/* NULL if there is none. */
const clq_operator *clq_operator_named(const char *name);

#endif
