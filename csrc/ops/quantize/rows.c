#include "ops/common/checks.h"
#include "ops/quantize/quantize.h"
#include "ops/reduce/reduction.h"
#include "plan/streams.h"

#include <assert.h>

enum {
    /* The vectors that a GPU's item keeps in registers. */
    FEW_HELD = 4,
    MANY_HELD = 8,
    HELD_ACROSS_GROUPS = 16,

    SHORT_ROW = 32,        /* vectors */
    SMALL_INPUT = 1 << 21, /* vectors: more items then finish sooner */
    NVIDIA_GROUP = 1024,
    HOPPER_L2 = 50 << 20, /* bytes */
    SIMULATED_GROUPS_TO_A_ROW = 8,
    CPU_SEGMENT = 1 << 16,
    CPU_LONGEST_ROW = 1 << 22, /* that is worth reading again from a cache */
};

typedef struct {
    clq_segments segments;
    int group;
    int held;
    bool amax_across_groups;
} sharing;

static sharing on_a_cpu(const clq_plan *plan, clq_segments rows) {
    const bool enough_rows = rows.rows >= clq_plan_device(plan)->compute_units;
    rows.segment_length =
        enough_rows && rows.length <= CPU_LONGEST_ROW ? CPU_LONGEST_ROW : CPU_SEGMENT;
    return (sharing){.segments = rows, .group = clq_natural_group(plan)};
}

/* amax goes across work-groups only where they are known to start in order and to see each other's
 * stores, and where a whole row fits on the chip with room to spare. */
static int most_groups_to_a_row(const clq_plan *plan) {
    if (plan->context->simulating) return SIMULATED_GROUPS_TO_A_ROW;
    const clq_device *device = clq_plan_device(plan);
    return device->features & CLQ_NVIDIA_MMA ? device->compute_units : 0;
}

static sharing held_by(clq_segments rows, int group, int held) {
    rows.vectors_per_item = held;
    rows.segment_length = (int64_t)group * held * rows.lanes;
    return (sharing){rows, group, held, held == HELD_ACROSS_GROUPS};
}

static sharing on_a_gpu(const clq_plan *plan, clq_segments rows, bool seeks_amax) {
    const int64_t vectors = clq_divide_up(rows.length, rows.lanes);
    const int usual = clq_natural_group(plan);
    if (vectors <= (int64_t)usual * FEW_HELD &&
        (vectors <= SHORT_ROW || rows.rows * vectors <= SMALL_INPUT)) {
        return held_by(rows, usual, FEW_HELD);
    }
    const bool may_grow =
        clq_plan_device(plan)->features & CLQ_NVIDIA_MMA && !plan->hints.local_size;
    for (int group = usual; group <= (may_grow ? NVIDIA_GROUP : usual); group *= 2) {
        if (vectors <= (int64_t)group * MANY_HELD) return held_by(rows, group, MANY_HELD);
    }
    const bool across_groups =
        seeks_amax && !plan->hints.local_size &&
        vectors <= (int64_t)most_groups_to_a_row(plan) * usual * HELD_ACROSS_GROUPS;
    return held_by(rows, usual, across_groups ? HELD_ACROSS_GROUPS : MANY_HELD);
}

/* If a kernel has just written an x that is too large for L2, its last rows are still there. */
static bool goes_backwards(const clq_plan *plan, const clq_tensor *x, const sharing *shares) {
    return clq_plan_device(plan)->features & CLQ_NVIDIA_WGMMA && clq_byte_count(x) > HOPPER_L2 &&
           shares->segments.length <= shares->segments.segment_length;
}

static bool plan_amax(clq_plan *plan, const clq_tensor *x, const clq_tensor *smoothing,
                      const sharing *shares, clq_tensor *amax) {
    const clq_segments *rows = &shares->segments;
    const int64_t per_row =
        shares->amax_across_groups ? clq_divide_up(rows->length, rows->segment_length) : 1;
    *amax = clq_vector_of(CLQ_FLOAT32, rows->rows * per_row);
    if (!clq_plan_allocate(plan, amax)) return false;
    if (!shares->amax_across_groups) return clq_plan_amax(plan, x, smoothing, 1, amax);
    clq_launch launch = {.path = "quantize/clear.cl"};
    clq_pass_tensor(&launch, amax);
    return clq_plan_items(plan, &launch, 1, clq_count(amax));
}

bool clq_plan_quantize_rows(clq_plan *plan, const clq_tensor *x, const clq_row_quantizing *how,
                            const clq_tensor *codes, const clq_tensor *scales) {
    assert(codes);
    const clq_segments rows = {.rows = clq_shape_product(&x->shape, 0, x->shape.ndim - 1),
                               .length = clq_shape_size(&codes->shape, -1),
                               .lanes = clq_stream_lanes(plan, x->dtype, x->dtype),
                               .vectors_per_item = CLQ_STREAM_BATCH};
    const sharing shares =
        clq_plans_for_cpu(plan) ? on_a_cpu(plan, rows) : on_a_gpu(plan, rows, scales != NULL);
    const clq_tensor absent = {0};
    clq_tensor amax = absent;
    if (scales && (shares.amax_across_groups || rows.length > shares.segments.segment_length) &&
        !plan_amax(plan, x, how->smoothing, &shares, &amax)) {
        return false;
    }
    clq_launch launch = {.path = "quantize/rows.cl"};
    clq_define_type(&launch, "FLOAT", x->dtype);
    clq_define_type(&launch, "CODE", codes->dtype);
    clq_define_word(&launch, "ROUND", "round_", clq_roundings[how->rounding]);
    clq_define(&launch, "BY_RECIPROCAL", how->by_reciprocal);
    clq_define(&launch, "SMOOTHS", how->smoothing != NULL);
    clq_define(&launch, "HELD_VECTORS", shares.held);
    clq_define(&launch, "AMAX_ACROSS_GROUPS", shares.amax_across_groups);
    if (goes_backwards(plan, x, &shares)) clq_define(&launch, "BACKWARDS", 1);
    clq_define_alignment(plan, &launch, &shares.segments, x, codes);
    clq_pass_tensor(&launch, x);
    clq_pass_tensor(&launch, codes);
    clq_pass_tensor(&launch, scales ? scales : &absent);
    clq_pass_tensor(&launch, how->smoothing ? how->smoothing : &absent);
    clq_pass_parameter(&launch, how->fixed_scale ? how->fixed_scale : &absent, 0);
    clq_pass_tensor(&launch, &amax);
    clq_pass_long(&launch, clq_shape_size(&x->shape, -1));
    return clq_plan_stream(plan, &launch, &shares.segments, shares.group, NULL);
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[0];
    const clq_shape rows = clq_shape_without_last(&x->shape, 1);
    results[0] = clq_tensor_of(CLQ_INT8, &x->shape);
    results[1] = clq_tensor_of(CLQ_FLOAT32, &rows);
    return clq_check_axes("x", x, 1, "[..., W]", status);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_row_quantizing how = {.rounding = (int)arguments->options[0].integer};
    return clq_plan_quantize_rows(plan, &arguments->operands[0], &how, &results[0], &results[1]);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_window_widen(window, -1);
    clq_narrow(&arguments->operands[0], 0, window, 0);
}

const clq_operator clq_op_quantize_rows = {
    .name = "quantize_rows",
    .operands = {{"x", CLQ_ANY_FLOAT, CLQ_DENSE}},
    .options = {{.name = "rounding", .kind = CLQ_WORD, .words = clq_roundings}},
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
