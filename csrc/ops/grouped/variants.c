/* The variants of the grouped product. */
#include <stdlib.h>

#include "ops/common/checks.h"
#include "ops/grouped/grouped.h"
#include "ops/grouped/many_rows.h"
#include "ops/grouped/ring.h"
#include "ops/operators.h"
#include "plan/call.h"
#include "plan/segments.h"

enum { FEW_ROWS = 16 };

static bool has_whole_chunks(const clq_grouped_case *job) {
    return job->group_size % CLQ_GROUPED_CHUNK == 0;
}

static bool suits_byte_products(const clq_grouped_case *job) {
    return clq_has_whole_weights(job) && job->input == CLQ_INT8 && has_whole_chunks(job);
}

static bool may_split_k(const clq_grouped_case *job) {
    return job->rows <= FEW_ROWS && !job->x_is_decoded;
}

static bool has_few_rows(const clq_grouped_case *job) {
    return may_split_k(job) && has_whole_chunks(job) && clq_has_whole_weights(job);
}

static bool needs_scaled_weights(const clq_grouped_case *job) {
    return !clq_has_whole_weights(job);
}

static bool has_few_rows_to_scale(const clq_grouped_case *job) {
    return may_split_k(job) && job->group_size % (CLQ_GROUPED_CHUNK / 2) == 0 &&
           needs_scaled_weights(job);
}

/* On a CPU that way is the faster one too. Other float inputs keep the bits that they had. */
static bool suits_scaled_panels(const clq_grouped_case *job) {
    return needs_scaled_weights(job) || job->x_is_decoded;
}

/* A GPU's items have little private memory. */
static bool plan_scaled_panels(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job) {
    const clq_tiling tile =
        clq_plans_for_cpu(plan) ? (clq_tiling){258, 64, 0} : (clq_tiling){6, 16, 0};
    return clq_item_per_tile(
        plan, launch, &tile,
        &(clq_product_size){.batches = 1, .rows = job->rows, .columns = job->columns});
}

static bool plan_stepping(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job) {
    const bool in_panels = plan->variant->layout == CLQ_GROUPED_PANELS;
    clq_define(launch, "PANEL_LOG2", in_panels ? 4 : 0);
    clq_pass_rule(launch, &job->accumulator);
    return clq_item_per_tile(
        plan, launch, &(clq_tiling){4, in_panels ? 16 : 4, 0},
        &(clq_product_size){.batches = 1, .rows = job->rows, .columns = job->columns});
}

const clq_grouped_kernel clq_grouped_stepping = {"grouped/stepped.cl",
                                                 .schedule_case = plan_stepping};

/* Within the limit, the kernel finds a group by multiplying with a reciprocal. */
static bool has_even_groups(const clq_grouped_case *job) {
    const bool even =
        job->group_size % CLQ_GROUPED_PADDING == 0 || CLQ_GROUPED_PADDING % job->group_size == 0;
    return even && has_whole_chunks(job) && job->depth > 0 && job->depth <= 1 << 21;
}

static bool suits_tensor_cores(const clq_grouped_case *job) {
    return clq_has_whole_weights(job) && has_even_groups(job) && job->input != CLQ_FLOAT32;
}

static bool suits_ring(const clq_grouped_case *job) {
    return suits_tensor_cores(job) && !job->x_is_decoded;
}

static bool suits_wgmma(const clq_grouped_case *job) {
    if (clq_has_whole_weights(job)) return suits_tensor_cores(job) && !may_split_k(job);
    clq_grouped_case by_words = *job;
    if (clq_has_byte_scales(&job->weights)) by_words.group_size = CLQ_GROUPED_PADDING;
    return clq_suits_small_floats(job) && has_even_groups(&by_words);
}

#define RING(path, schedule) \
    {path, suits_ring, .counts_chunks = true, .schedule_case = (schedule), .joins_terms = true}
#define SPLIT_ROWS(suits, scales) \
    {"grouped/few_rows.cl",     suits, true, {4, 32, 256}, .schedule = clq_group_per_tile, \
     .scales_weights = (scales)}
#define TILED(suits, scales) \
    {"grouped/portable_tiled.cl", suits, true, {64, 64, 256}, .schedule = clq_group_per_tile, \
     .scales_weights = (scales)}

/* A variant's list ends with the one of these that reads its layout. */
#define ON_COLUMNS \
    SPLIT_ROWS(has_few_rows, false), SPLIT_ROWS(has_few_rows_to_scale, true), \
        TILED(needs_scaled_weights, true), TILED(NULL, false)
#define ON_PANELS \
    {"grouped/portable_scaled.cl", suits_scaled_panels, true, .schedule_case = plan_scaled_panels, \
     .scales_weights = true}, \
    { \
        "grouped/portable.cl", NULL, true, {5, 16, 0}, .schedule = clq_item_per_tile \
    }

static const clq_variant VARIANTS[] = {
    {
        .name = "nvidia_hopper",
        .needs = CLQ_NVIDIA_WGMMA,
        .group_size = 512,
        .layout = CLQ_GROUPED_COLUMNS,
        .details =
            (const clq_grouped_kernel[]){
                {"grouped/wgmma/many_rows.cl", suits_wgmma, .counts_chunks = true,
                 .schedule_case = clq_plan_many_rows, .joins_terms = true},
                RING("grouped/nvidia_hopper.cl", clq_plan_hopper_ring),
                ON_COLUMNS,
            },
    },
    {
        .name = "nvidia_mma",
        .needs = CLQ_NVIDIA_MMA,
        .group_size = 512,
        .layout = CLQ_GROUPED_COLUMNS,
        .details =
            (const clq_grouped_kernel[]){
                RING("grouped/nvidia_mma.cl", clq_plan_ampere_ring),
                ON_COLUMNS,
            },
    },
    {
        .name = "x86_avx2",
        .needs = CLQ_X86_AVX2,
        .layout = CLQ_GROUPED_PANELS,
        .details =
            (const clq_grouped_kernel[]){
                {"grouped/x86_avx2.cl",
                 suits_byte_products,
                 false,
                 {4, 64, 0},
                 .schedule = clq_item_per_tile},
                ON_PANELS,
            },
    },
    {
        .name = "portable_tiled",
        .for_gpus = true,
        .group_size = 256,
        .layout = CLQ_GROUPED_COLUMNS,
        .details =
            (const clq_grouped_kernel[]){
                ON_COLUMNS,
            },
    },
    {
        .name = "portable",
        .layout = CLQ_GROUPED_PANELS,
        .details = (const clq_grouped_kernel[]){ON_PANELS},
    },
};

/* Ragged in every direction. x holds codes and the scales are powers of two, so every step is
 * exact, with float inputs too. x has zeros from ODD_DEPTH on, so both depths have one answer. */
enum { ROWS = 70, COLUMNS = 41, ODD_DEPTH = 300, DEPTH = 304, GROUP_SIZE = 128, GROUPS = 3 };

typedef struct {
    float x[ROWS][DEPTH], scales[GROUPS][COLUMNS], expected[ROWS][COLUMNS];
    int8_t codes[DEPTH + GROUPS][COLUMNS]; /* the last rows are the zero points */
} known_case;

static void fill_case(known_case *known) {
    int8_t x[ROWS][DEPTH];
    clq_fill_with_pattern(&x[0][0], ROWS * DEPTH);
    clq_fill_with_pattern(&known->codes[0][0], (DEPTH + GROUPS) * COLUMNS);
    for (int n = 0; n < COLUMNS; n++) {
        for (int k = 0; k < DEPTH + GROUPS; k++)
            known->codes[k][n] = (int8_t)((known->codes[k][n] + 128) / 16 - 8);
        for (int group = 0; group < GROUPS; group++)
            known->scales[group][n] = (float)(1 << (n + group) % 3);
    }
    for (int m = 0; m < ROWS; m++) {
        for (int k = 0; k < ODD_DEPTH; k++) {
            const int group = k / GROUP_SIZE;
            known->x[m][k] = x[m][k];
            for (int n = 0; n < COLUMNS; n++) {
                const int steps = known->codes[k][n] - known->codes[DEPTH + group][n];
                known->expected[m][n] += (float)(x[m][k] * steps) * known->scales[group][n];
            }
        }
    }
}

static clq_tensor host_matrix(clq_dtype dtype, int rows, int columns, void *values) {
    clq_tensor matrix = clq_tensor_of(dtype, &(clq_shape){2, {rows, columns}});
    matrix.host = values;
    return matrix;
}

static clq_option option_of(int value) { return (clq_option){.given = true, .integer = value}; }

static bool solves_case(clq_context *context, const clq_variant *variant, known_case *known,
                        int rows, int depth, clq_status *status) {
    float one = 1;
    clq_call call = {.op = clq_operator_named("grouped_linear"), .unchecked_variant = variant};
    clq_tensor *operands = call.arguments.operands;
    operands[CLQ_LINEAR_X] = host_matrix(CLQ_FLOAT32, rows, DEPTH, known->x);
    operands[CLQ_LINEAR_X].shape.size[1] = depth;
    operands[CLQ_LINEAR_WEIGHTS] = host_matrix(CLQ_INT8, depth, COLUMNS, known->codes);
    operands[CLQ_LINEAR_INPUT_SCALE] = (clq_tensor){.dtype = CLQ_FLOAT32, .host = (char *)&one};
    operands[CLQ_GROUPED_ZERO_POINTS] = host_matrix(CLQ_INT8, GROUPS, COLUMNS, known->codes[DEPTH]);
    operands[CLQ_GROUPED_SCALES] = host_matrix(CLQ_FLOAT32, GROUPS, COLUMNS, known->scales);
    clq_option *options = call.arguments.options;
    options[CLQ_GROUPED_WEIGHT_FORMAT + CLQ_FORMAT_ELEMENT] = option_of(CLQ_ELEMENT_int4);
    options[CLQ_GROUPED_WEIGHT_FORMAT + CLQ_FORMAT_GROUP_SIZE] = option_of(GROUP_SIZE);
    options[CLQ_GROUPED_INPUT_FORMAT + CLQ_FORMAT_ELEMENT] = option_of(CLQ_ELEMENT_int8);
    options[CLQ_GROUPED_STAGE_OPTIONS] = option_of(CLQ_FLOAT32);
    return clq_call_expect(&call, context, known->expected, status);
}

static bool known_answer(clq_context *context, const clq_variant *variant, clq_status *status) {
    known_case *known = calloc(1, sizeof *known);
    if (!known) return clq_out_of_memory(status);
    fill_case(known);
    /* With few rows, tensor cores have the one-launch kernel, and wgmma's variant has the ring for
     * the depths which that cannot take. */
    const bool solved = solves_case(context, variant, known, ROWS, ODD_DEPTH, status) &&
                        (!(variant->needs & (CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA)) ||
                         solves_case(context, variant, known, 3, DEPTH, status)) &&
                        (!(variant->needs & CLQ_NVIDIA_WGMMA) ||
                         solves_case(context, variant, known, FEW_ROWS, ODD_DEPTH, status));
    free(known);
    return solved;
}

const clq_variant_table clq_grouped_variants = {VARIANTS, CLQ_COUNT(VARIANTS), known_answer};
