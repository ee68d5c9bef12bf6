/* Placement brings each operand to the device, in the form that its operator asked for, and gives
 * each result a dense place of its own there. On a CPU both are the caller's own memory whenever
 * that is safe. An operator sees strides only if it asks for them: see clq_operand_form. */
#ifndef CLQ_PLAN_PLACEMENT_H
#define CLQ_PLAN_PLACEMENT_H

#include "plan/operator.h"

typedef struct {
    clq_tensor destination; /* as the caller wants it */
    clq_window part;        /* where that lies within what the operator writes */
    clq_tensor computed;    /* as the operator writes it */
    clq_tensor finished;    /* the destination, or what is downloaded to it */
} clq_placed_result;

/* The two ways for a host tensor to reach the device, each of which adds one slot and no step:
 * where it lies, or as a copy in the order that its elements have in memory, with broadcast ones
 * once. */
bool clq_place_borrowed(clq_plan *plan, clq_tensor *tensor, bool writable);
bool clq_place_sent(clq_plan *plan, clq_tensor *tensor);

/* An operand first arrives on the device, which adds one slot at most, and then takes its form.
 * `waits` says that the caller keeps its host arrays alive until the queue has finished. */
bool clq_place_arrival(clq_plan *plan, clq_tensor *operand, clq_operand_form form, bool waits);
bool clq_place_form(clq_plan *plan, clq_tensor *operand, clq_operand_form form);

/* A destination with no place is allocated on the device. `arguments` are not yet placed. `part`
 * is NULL unless the operator computes more than the destination, which is then on the device. */
bool clq_place_result(clq_plan *plan, const clq_operator *op, const clq_arguments *arguments,
                      const clq_tensor *destination, bool is_first, const clq_window *part,
                      clq_placed_result *result);

/* Adds the steps that follow the operator's. */
bool clq_place_finish(clq_plan *plan, clq_placed_result *result);

/* After the plan has run: waits until a host destination is filled. */
bool clq_deliver_result(const clq_placed_result *result, clq_status *status);

#endif
