#include "plan/workspace.h"

#include "plan/placement.h"
#include "plan/steps.h"

enum { WHOLE_TILES = 256 };

typedef struct {
    clq_plan *plan;
    const clq_operator *op;
    const clq_arguments *arguments;
    const clq_tensor *results;
    int result_count;
    int first_use, first_step;
    int64_t last_old_serial;
    int axis; /* the outermost that is longer than 1, so that each band is dense */
} banding;

static bool plan_part(const banding *job, clq_arguments *arguments, const clq_tensor *results) {
    for (int i = 0; i < CLQ_MAX_OPERANDS; i++) {
        if (!clq_place_form(job->plan, &arguments->operands[i], job->op->operands[i].form))
            return false;
    }
    return job->op->plan(job->plan, arguments, results);
}

static bool plan_whole(const banding *job) {
    clq_arguments arguments = *job->arguments;
    return plan_part(job, &arguments, job->results);
}

/* False if the operator cannot compute this band alone. */
static bool cut(const banding *job, int64_t start, int64_t stop, clq_arguments *arguments,
                clq_tensor *results) {
    clq_window window = {.whole = job->results[0].shape};
    for (int axis = 0; axis < window.whole.ndim; axis++)
        window.stop[axis] = window.whole.size[axis];
    window.start[job->axis] = start;
    window.stop[job->axis] = clq_min(stop, window.stop[job->axis]);
    const clq_shape wanted = clq_window_shape(&window);
    *arguments = *job->arguments;
    job->op->narrow(arguments, &window);
    for (int i = 0; i < job->result_count; i++) {
        results[i] = job->results[i];
        clq_narrow(&results[i], 0, &window, wanted.ndim - results[i].shape.ndim);
    }
    const clq_shape computed = clq_window_shape(&window);
    return clq_shape_equal(&wanted, &computed);
}

static int64_t length_of(const banding *job) { return job->results[0].shape.size[job->axis]; }

static bool can_cut(const banding *job, int64_t band) {
    clq_arguments arguments;
    clq_tensor results[CLQ_MAX_RESULTS];
    bool ok = true;
    for (int64_t start = 0; ok && start < length_of(job); start += band) {
        ok = cut(job, start, start + band, &arguments, results);
    }
    return ok;
}

static bool plan_bands(const banding *job, int64_t band, int64_t stop) {
    clq_arguments arguments;
    clq_tensor results[CLQ_MAX_RESULTS];
    clq_plan *plan = job->plan;
    bool ok = true;
    for (int64_t start = 0; ok && start < stop; start += band) {
        plan->next_spare = job->first_use;
        plan->spare_end = plan->slot_count;
        (void)cut(job, start, start + band, &arguments, results);
        ok = plan_part(job, &arguments, results);
    }
    plan->spare_end = 0;
    return ok;
}

static int64_t workspace_of(const banding *job) {
    int64_t bytes = 0;
    for (int use = job->first_use; use < job->plan->slot_count; use++) {
        if (job->plan->slots[use].written) bytes += job->plan->slots[use].buffer->size;
    }
    return bytes;
}

/* Drivers give a buffer memory at its first use, so a new one that is dropped here has cost none.
 */
static void undo(const banding *job) {
    clq_plan *plan = job->plan;
    while (plan->slot_count > job->first_use) {
        clq_buffer *buffer = plan->slots[--plan->slot_count].buffer;
        if (buffer->serial > job->last_old_serial) buffer->pooled = false;
        clq_buffer_release(buffer);
    }
    plan->step_count = job->first_step;
}

static bool may_be_banded(const banding *job) {
    return job->op->narrow && job->op->operands[0].form != CLQ_INITIAL &&
           job->axis < job->results[0].shape.ndim && clq_count(&job->results[0]) > 0 &&
           clq_is_dense(&job->results[0]);
}

/* Every band's guard must come before the first write of a result, so the bands write drafts. */
static bool plan_guarded_bands(const banding *job, int64_t band) {
    clq_tensor drafts[CLQ_MAX_RESULTS];
    for (int i = 0; i < job->result_count; i++) {
        drafts[i] = clq_tensor_of(job->results[i].dtype, &job->results[i].shape);
        if (!clq_plan_allocate(job->plan, &drafts[i])) return false;
    }
    banding drafting = *job;
    drafting.results = drafts;
    drafting.first_use = job->plan->slot_count;
    bool ok = plan_bands(&drafting, band, length_of(job));
    for (int i = 0; ok && i < job->result_count; i++)
        ok = clq_plan_copy_bytes(job->plan, &drafts[i], &job->results[i]);
    return ok;
}

static int64_t band_for(const banding *job, int64_t count) {
    const int64_t band = clq_max(length_of(job) / count, 1);
    return band > WHOLE_TILES ? band - band % WHOLE_TILES : band;
}

/* After a failure to plan the whole. If the device had no room for that, tries ever smaller bands.
 */
static bool plan_bands_that_fit(const banding *job) {
    enum { MOST_BANDS = 1024 };
    clq_plan *plan = job->plan;
    if (!plan->status->lacks_room) return false;
    for (int64_t count = 2; count <= clq_min(length_of(job), MOST_BANDS); count *= 2) {
        const int64_t band = band_for(job, count);
        if (!can_cut(job, band)) continue;
        undo(job);
        clq_status_clear(plan->status);
        if (!plan_bands(job, band, band)) {
            if (plan->status->lacks_room) continue;
            return false;
        }
        const bool guarded = clq_plan_has_guard(plan, job->first_step);
        undo(job);
        return guarded ? plan_guarded_bands(job, band) : plan_bands(job, band, length_of(job));
    }
    return false;
}

bool clq_plan_in_bands(clq_plan *plan, const clq_operator *op, const clq_arguments *arguments,
                       const clq_tensor *results, int result_count) {
    banding job = {plan,
                   op,
                   arguments,
                   results,
                   result_count,
                   plan->slot_count,
                   plan->step_count,
                   plan->context->pool.last_serial,
                   0};
    while (job.axis < results[0].shape.ndim && results[0].shape.size[job.axis] == 1) job.axis++;
    if (!plan_whole(&job)) return may_be_banded(&job) && plan_bands_that_fit(&job);
    const int64_t whole = workspace_of(&job), limit = plan->context->workspace_limit;
    if (whole <= limit || !may_be_banded(&job)) return true;

    /* Half of the result shows what grows with it. The rest, such as a packed copy of the weights,
     * is made again for each band, so a band's share is no smaller than that. */
    const int64_t half = band_for(&job, 2);
    const bool guarded = clq_plan_has_guard(plan, job.first_step);
    if (!can_cut(&job, half)) return true;
    undo(&job);
    if (!plan_bands(&job, half, half)) return false;
    const double left_out = 1 - (double)half / (double)length_of(&job);
    const int64_t growing = (int64_t)((double)(whole - workspace_of(&job)) / left_out);
    const int64_t count = clq_divide_up(clq_max(growing, 1), clq_max(limit, whole - growing));
    const int64_t band = band_for(&job, count);
    undo(&job);
    if (count == 1 || !can_cut(&job, band)) return plan_whole(&job);
    return guarded ? plan_guarded_bands(&job, band) : plan_bands(&job, band, length_of(&job));
}
