/* The node for an assignment to a part of an array. No node changes a value, so it gives a new one:
 * its first operand's bytes, with its second operand's elements in the part. Its `details` are the
 * part, as a clq_tensor that views those bytes. */
#ifndef CLQ_GRAPH_ASSIGN_H
#define CLQ_GRAPH_ASSIGN_H

#include "plan/operator.h"

extern const clq_operator clq_op_assign;

#endif
