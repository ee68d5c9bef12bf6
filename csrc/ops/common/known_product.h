/* A small product of whole numbers, exact in any type and order, for known-answer checks. */
#ifndef CLQ_OPS_COMMON_KNOWN_PRODUCT_H
#define CLQ_OPS_COMMON_KNOWN_PRODUCT_H

#include "plan/call.h"

enum { CLQ_KNOWN_ROWS = 70, CLQ_KNOWN_COLUMNS = 44, CLQ_KNOWN_DEPTH = 84 };

/* Gives the call its first two operands, runs it and compares. b is stored as panels of `panel`
 * columns, one k at a time, and is described as a matrix with `b_rows` rows. */
bool clq_check_known_product(clq_call *call, clq_context *context, clq_dtype dtype, int panel,
                             int b_rows, clq_status *status);

#endif
