/* One call of an operator, from its check to its results:
 *
 *     clq_call_check, then clq_call_prepare, then clq_call_run as often as wanted,
 *     and clq_call_release after any prepare, even one that failed. */
#ifndef CLQ_PLAN_CALL_H
#define CLQ_PLAN_CALL_H

#include "plan/placement.h"
#include "plan/run.h"

typedef struct {
    const clq_operator *op;
    clq_arguments arguments;
    clq_tensor out[CLQ_MAX_RESULTS]; /* the caller's places for the results, if given */
    clq_hints hints;
    const char *variant_name;
    const clq_variant *unchecked_variant; /* set only by a known-answer check */
    unsigned never_borrowed;              /* bit i: operand i is copied if it is on the host */

    /* From clq_call_check. The caller may then give them host memory; others go on the device. */
    int result_count;
    clq_tensor results[CLQ_MAX_RESULTS];

    /* From clq_call_narrow: where the results lie within what is computed, if that is more. */
    bool widened;
    clq_window part;

    clq_plan plan;
    bool is_provisional; /* a variant was set aside, perhaps only for want of memory */
    bool is_running;     /* for a caller that lets threads share the call: see plan/run.h */
    int arrivals[CLQ_MAX_OPERANDS]; /* the slot that each host operand arrived in, from 1, or 0 */
    clq_placed_result placed[CLQ_MAX_RESULTS];
    char *drafts[CLQ_MAX_RESULTS]; /* host memory of its own that kernels write: see oversized.c */
} clq_call;

/* Needs no device. */
bool clq_call_check(clq_call *call, clq_status *status);

/* Between check and prepare: whether a result shares memory with any operand. */
bool clq_call_overwrites_an_operand(const clq_call *call);

/* Between check and prepare, and with every result's place given on a device: whether windows can
 * run apart, in any order, and the way to run one. Only its starts and stops need be set. */
bool clq_call_is_parallelisable(const clq_call *call);
bool clq_call_narrow(clq_call *call, const clq_window *window, clq_status *status);

/* The call's host arrays must stay alive until this returns, or, if the results are on the host,
 * until clq_call_release has. Device results are in `placed[i].destination`. */
bool clq_call_prepare(clq_call *call, clq_context *context, clq_status *status);
/* `queue` is NULL for the context's own, as it must be for results on the host. */
bool clq_call_run(clq_call *call, clq_queue *queue, clq_event *event, clq_status *status);
void clq_call_release(clq_call *call);

/* For known-answer checks: runs a call with host operands and one result, and compares. */
bool clq_call_expect(clq_call *call, clq_context *context, const void *expected,
                     clq_status *status);

#endif
