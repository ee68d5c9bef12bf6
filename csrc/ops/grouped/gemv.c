#include "ops/grouped/gemv.h"

#include "ops/common/schedules.h"
#include "plan/copy.h"
#include "plan/segments.h"

/* As in the kernel. x and the partials have its shared memory, but for its head. */
enum { SPAN = CLQ_GEMV_SPAN, LINE = 128, STEP_COLUMNS = 16, WARP = 32 };
enum { AMPERE_SHARED = 47 * 1024, HOPPER_SHARED = 120 * 1024, HEAD = 256 };
enum { MOST_HELD_ROWS = 4, WARPS = 16 };
enum { MOST_COLUMNS = 1 << 24 }; /* for the kernel's reciprocals */

/* Tuning files hold this as a choice's form. It is none of the other products'. */
enum { GEMV = 64 };

static bool is_for_hopper(const clq_plan *plan) { return plan->variant->needs & CLQ_NVIDIA_WGMMA; }

/* Every few rows read all the weights again. */
static int most_rows(const clq_grouped_case *job) {
    return clq_field_bits(job->weights.element) == 4 ? 32 : 16;
}

static bool has_decoder(const clq_grouped_case *job) {
    if (clq_has_byte_scales(&job->weights)) return clq_suits_small_floats(job);
    return (clq_has_whole_weights(job) || clq_suits_small_floats(job)) &&
           job->input != CLQ_FLOAT32 && job->group_size % SPAN == 0;
}

static bool can_run(const clq_plan *plan, const clq_gemv *gemv) {
    const clq_grouped_case *job = &gemv->job;
    return plan->variant->needs & (CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA) &&
           job->rows <= most_rows(job) && has_decoder(job) && !job->x_is_decoded &&
           job->accumulator.summing == CLQ_CHECKED && job->depth > 0 && job->depth % 8 == 0 &&
           job->columns <= MOST_COLUMNS && clq_count(gemv->input_scale) <= 1;
}

static int64_t lines_of(const clq_grouped_case *job) {
    return clq_divide_up(job->depth * clq_field_bits(job->weights.element), (int64_t)8 * LINE);
}

/* The most steps' worth of columns that a group has room for, and items to finish. */
static int64_t most_across(const clq_plan *plan, const clq_grouped_case *job, int rows) {
    const int room = (is_for_hopper(plan) ? HOPPER_SHARED : AMPERE_SHARED) - HEAD;
    const int64_t held_row = lines_of(job) * LINE * 8 / clq_field_bits(job->weights.element) *
                             clq_dtypes[job->input].size;
    const int64_t partials = 4 * clq_divide_up(job->depth, SPAN);
    return clq_min((room / rows - held_row) / partials, 2 * WARP * WARPS / rows) / STEP_COLUMNS;
}

/* In a round, each warp takes a step. */
static int64_t rounds_of(const clq_grouped_case *job, int64_t columns) {
    return clq_divide_up(columns / STEP_COLUMNS * lines_of(job), WARPS);
}

/* Costs are in nanoseconds, and were fitted to timings on an H100. A round takes less time if other
 * groups read the same weights. */
static int64_t cost_of(const clq_grouped_case *job, int64_t waves, clq_choice choice) {
    const int64_t holding = choice.rows * job->depth / (job->input == CLQ_INT8 ? 10 : 40);
    const int64_t round = choice.rows < job->rows ? 1100 : 1350;
    return 1800 + waves * (1000 + holding + round * rounds_of(job, choice.columns));
}

/* Of the kernels that take all rows at once, 32 columns at a time, and of a launch that converts x.
 */
static int64_t cost_of_others(const clq_grouped_case *job, int64_t processors) {
    const int64_t rounds = rounds_of(job, WARP * clq_divide_up(job->columns, WARP * processors));
    const int64_t round = clq_field_bits(job->weights.element) == 4 ? 2000 + 20 * job->rows : 1350;
    return (job->input == CLQ_INT8 || job->in_terms ? 5800 : 3500) + round * rounds;
}

clq_choice clq_choose_gemv(const clq_plan *plan, const clq_gemv *gemv) {
    const clq_grouped_case *job = &gemv->job;
    if (!can_run(plan, gemv)) return (clq_choice){0};
    const int64_t processors = clq_plan_device(plan)->compute_units;
    const int64_t across = clq_divide_up(job->columns, STEP_COLUMNS);
    clq_chooser chooser = clq_plan_chooser(plan);
    for (int rows = job->in_terms ? 2 : 1; rows <= MOST_HELD_ROWS && rows < 2 * job->rows;
         rows *= 2) {
        const int64_t down = clq_divide_up(job->rows, rows), most = most_across(plan, job, rows);
        if (most < 1) continue;
        const int64_t waves = clq_divide_up(down * clq_divide_up(across, most), processors);
        const int64_t steps = clq_divide_up(across, waves * processors / down);
        const clq_choice choice = {rows, (int)steps * STEP_COLUMNS, WARPS, GEMV};
        const int64_t cost = cost_of(job, waves, choice);
        const bool has_rival = is_for_hopper(plan) || clq_has_whole_weights(job);
        if (!has_rival || cost < cost_of_others(job, processors))
            clq_offer(&chooser, choice, (double)cost);
    }
    return chooser.best;
}

static uint32_t reciprocal_of(int64_t divisor) { return 0x80000000U / (uint32_t)divisor; }

/* The kernel reaches floats that it is to convert through a pointer to what they become. */
static clq_tensor seen_as(const clq_tensor *x, clq_dtype dtype) {
    const int64_t width = clq_shape_size(&x->shape, -1);
    const clq_shape shape = {
        2, {clq_count(x) / width, width * clq_item_size(x) / clq_dtypes[dtype].size}};
    clq_tensor rows = clq_tensor_of(dtype, &shape);
    rows.buffer = x->buffer;
    rows.offset = x->offset;
    return rows;
}

/* A copy is rare, and keeps float results the same wherever x lies. */
static bool plan_aligned(clq_plan *plan, clq_tensor *tensor) {
    if (!clq_is_given(tensor) || clq_is_aligned(tensor, 16)) return true;
    const clq_tensor given = *tensor;
    *tensor = clq_tensor_of(given.dtype, &given.shape);
    return clq_plan_allocate(plan, tensor) && clq_plan_copy(plan, &given, tensor);
}

bool clq_plan_gemv(clq_plan *plan, const clq_gemv *gemv, clq_choice choice) {
    const clq_grouped_case *job = &gemv->job;
    clq_tensor x = *gemv->x, smoothing = *gemv->smoothing;
    if (!plan_aligned(plan, &x) || !plan_aligned(plan, &smoothing)) return false;
    clq_launch launch = {.path = is_for_hopper(plan) ? "grouped/nvidia_hopper_gemv.cl"
                                                     : "grouped/nvidia_mma_gemv.cl",
                         .role = CLQ_MAIN};
    clq_define_tile(&launch, choice.rows, STEP_COLUMNS);
    clq_define_lanes(plan, &launch, 2);
    clq_define(&launch, "SPAN_IS_GROUP", job->group_size == SPAN);
    clq_define(&launch, "ZERO_POINTS", job->has_zero_points);
    clq_define_small_floats(&launch, &job->weights);
    if (job->input == CLQ_INT8 || job->in_terms) {
        clq_define_type(&launch, "FLOAT", gemv->x->dtype);
        clq_define(&launch, "SMOOTHS", clq_is_given(gemv->smoothing));
    }
    if (job->input == CLQ_INT8) {
        clq_define(&launch, "SIGNED_FIELDS", gemv->signed_fields);
        clq_define(&launch, "FIXED_SCALE", clq_is_given(gemv->input_scale));
        gemv->output->stage.operands[CLQ_STAGE_ROW_SCALE] = *gemv->input_scale;
    }
    const clq_tensor rows = seen_as(&x, job->input);
    clq_pass_grouped_product(&launch, job, &rows, &gemv->weights);
    if (!clq_plan_epilogue(plan, &launch, gemv->output, NULL)) return false;
    clq_pass_tensor(&launch, &smoothing);
    const int64_t down = clq_divide_up(job->rows, choice.rows);
    const uint32_t reciprocals[4] = {reciprocal_of(down), reciprocal_of(lines_of(job)),
                                     reciprocal_of(clq_divide_up(job->group_size, SPAN))};
    clq_pass(&launch, reciprocals, sizeof reciprocals);
    clq_pass_long(&launch, choice.columns);
    return clq_plan_launch(plan, &launch, down * clq_divide_up(job->columns, choice.columns),
                           WARP * choice.split_k);
}
