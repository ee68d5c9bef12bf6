/* The variants of the grouped product. */
#include <stdlib.h>

#include "ops/common/checks.h"
#include "ops/grouped/grouped.h"
#include "ops/grouped/many_rows.h"
#include "ops/grouped/ring.h"
#include "ops/operators.h"
#include "plan/call.h"

enum { FEW_ROWS = 16 };

static bool has_whole_chunks(const clq_grouped_case *job) {
    return job->group_size % CLQ_GROUPED_CHUNK == 0;
}

/* The portable kernels take any decoder. The others decode many fields in one instruction. */
static bool has_offset_binary(const clq_grouped_case *job) {
    return job->weights.element->decoder == clq_offset_binary;
}

static bool suits_byte_products(const clq_grouped_case *job) {
    return has_offset_binary(job) && job->input == CLQ_INT8 && has_whole_chunks(job);
}

static bool has_few_rows(const clq_grouped_case *job) {
    return job->rows <= FEW_ROWS && has_whole_chunks(job);
}

/* Within the limit, the kernel finds a group by multiplying with a reciprocal. */
static bool has_even_groups(const clq_grouped_case *job) {
    const bool even =
        job->group_size % CLQ_GROUPED_PADDING == 0 || CLQ_GROUPED_PADDING % job->group_size == 0;
    return even && has_whole_chunks(job) && job->depth > 0 && job->depth <= 1 << 21;
}

static bool suits_tensor_cores(const clq_grouped_case *job) {
    return has_offset_binary(job) && has_even_groups(job) && job->input != CLQ_FLOAT32;
}

static bool suits_wgmma(const clq_grouped_case *job) {
    return suits_tensor_cores(job) && job->rows > FEW_ROWS;
}

#define RING(path, schedule) \
    {path, suits_tensor_cores, .counts_chunks = true, .schedule_case = (schedule), \
     .joins_terms = true}
#define SPLIT_ROWS \
    {"grouped/few_rows.cl", has_few_rows, true, {4, 32, 256}, .schedule = clq_group_per_tile}

/* A variant's list ends with the one of these that reads its layout. */
#define TILED \
    {"grouped/portable_tiled.cl", NULL, true, {64, 64, 256}, .schedule = clq_group_per_tile}
#define PORTABLE {"grouped/portable.cl", NULL, true, {5, 16, 0}, .schedule = clq_item_per_tile}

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
                SPLIT_ROWS,
                TILED,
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
                SPLIT_ROWS,
                TILED,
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
                PORTABLE,
            },
    },
    {
        .name = "portable_tiled",
        .for_gpus = true,
        .group_size = 256,
        .layout = CLQ_GROUPED_COLUMNS,
        .details =
            (const clq_grouped_kernel[]){
                SPLIT_ROWS,
                TILED,
            },
    },
    {
        .name = "portable",
        .layout = CLQ_GROUPED_PANELS,
        .details = (const clq_grouped_kernel[]){PORTABLE},
    },
};

/* Ragged in every direction. x holds codes and the scales are powers of two, so every step is
 * exact, with float inputs too. */
enum { ROWS = 70, COLUMNS = 41, DEPTH = 300, GROUP_SIZE = 128, GROUPS = 3 };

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
        for (int k = 0; k < DEPTH; k++) {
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
                        int rows, clq_status *status) {
    float one = 1;
    clq_call call = {.op = clq_operator_named("grouped_linear"), .unchecked_variant = variant};
    clq_tensor *operands = call.arguments.operands;
    operands[CLQ_LINEAR_X] = host_matrix(CLQ_FLOAT32, rows, DEPTH, known->x);
    operands[CLQ_LINEAR_WEIGHTS] = host_matrix(CLQ_INT8, DEPTH, COLUMNS, known->codes);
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
    /* Only wgmma's variant has another of its own kernels for fewer rows. */
    const bool solved = solves_case(context, variant, known, ROWS, status) &&
                        (!(variant->needs & CLQ_NVIDIA_WGMMA) ||
                         solves_case(context, variant, known, FEW_ROWS, status));
    free(known);
    return solved;
}

const clq_variant_table clq_grouped_variants = {VARIANTS, CLQ_COUNT(VARIANTS), known_answer};
