/* Runs a call whose host arrays the device cannot hold, as one call for each part of its result. A
 * part that does not fit is halved along the axis that sheds the most bytes. */
#ifndef CLQ_PLAN_OVERSIZED_H
#define CLQ_PLAN_OVERSIZED_H

#include "plan/call.h"

/* Whether a checked call's host arrays come near what the device has room for. Other calls are cut
 * only if memory does run out. */
bool clq_call_may_be_oversized(const clq_call *call, const clq_context *context);

/* In place of clq_call_prepare and one clq_call_run on the context's own queue. */
bool clq_call_run_once(clq_call *call, clq_context *context, clq_status *status);

#endif
