/* A part is a share of some work that is done apart from the rest. Windows, calls whose workspace
 * or whose host arrays are too large, and convolutions all cut their work with these functions. */
#ifndef CLQ_PLAN_PARTS_H
#define CLQ_PLAN_PARTS_H

#include "plan/operator.h"

/* Turns a checked call's arguments and results into those of the part that is `wanted` of its first
 * result, and is not empty. Gives the window that the arguments then compute, which is wider if the
 * operator cannot compute that part alone. */
clq_window clq_cut_part(const clq_operator *op, clq_arguments *arguments, clq_tensor *results,
                        int result_count, const clq_window *wanted);

/* Adds the steps for [start, stop) of some work. What it allocates is gone when it returns, so it
 * must leave no such tensor in `work`. */
typedef bool clq_part_planner(clq_plan *plan, const void *work, int64_t start, int64_t stop);

/* Plans [0, length) in parts of `part_length`. Each uses the earlier ones' workspace again. */
bool clq_plan_parts(clq_plan *plan, int64_t length, int64_t part_length, clq_part_planner *planner,
                    const void *work);

#endif
