#include "ops/epilogue/epilogue.h"

#include "ops/common/checks.h"
#include "ops/quantize/quantize.h"
#include "plan/copy.h"

enum { DTYPE, ROUNDING, ZERO_POINT, LOW, HIGH, ACTIVATION, ACTIVATION_A, ACTIVATION_B };
enum { STAGE_OPERANDS = CLQ_STAGE_OPERAND_COUNT };

/* Places in clq_stage_roundings: the fixed-point ones come first, and Compute Library's last. */
enum { FIXED_POINT_ROUNDINGS = 3, HALF_EVEN = 3, IN_FLOAT64 = 5, FIRST_QUANTIZE_DOWN };

static const uint32_t ONE_BITS = 0x3f800000;
static const uint32_t NEGATIVE_ZERO_BITS = 0x80000000; /* adding it changes no float */

const char *const clq_stage_roundings[] = {"double",
                                           "double_up",
                                           "single",
                                           "half_even",
                                           "half_away",
                                           "float64",
                                           "quantize_down",
                                           "quantize_down_fixedpoint",
                                           "quantize_down_float",
                                           NULL};

const char *const clq_activations[] = {
    "identity",   "linear",    "relu",      "bounded_relu", "lu_bounded_relu",
    "leaky_relu", "soft_relu", "elu",       "abs",          "square",
    "sqrt",       "logistic",  "tanh",      "hard_swish",   "swish",
    "gelu",       "relu6",     "gelu_tanh", NULL,
};

bool clq_check_stage(const clq_tensor *operands, const clq_option *options, const clq_shape *rows,
                     int64_t columns, clq_dtype *dtype, clq_status *status) {
    static const char *const names[] = {"scale", "multiplier", "shift", "row_scale", "bias"};
    const clq_shape per_column = {1, {columns}};
    for (int i = 0; i < STAGE_OPERANDS; i++) {
        const bool per_row = i == CLQ_STAGE_ROW_SCALE;
        if (!clq_check_parameter(names[i], &operands[i], per_row ? rows : &per_column,
                                 per_row ? "row" : "output column", status)) {
            return false;
        }
    }
    *dtype = options[DTYPE].given ? (clq_dtype)options[DTYPE].integer : CLQ_INT32;
    return true;
}

void clq_narrow_stage(clq_tensor *operands, const clq_window *window) {
    for (int i = 0; i < STAGE_OPERANDS; i++)
        clq_narrow(&operands[i], 0, window, i == CLQ_STAGE_ROW_SCALE);
}

/* Scales that differ by column become multipliers once, not in every row. */
static bool plan_split_scales(clq_plan *plan, clq_tensor *operands, const clq_option *options) {
    clq_tensor scale = operands[CLQ_STAGE_SCALE];
    const clq_option *rounding = &options[ROUNDING];
    if (!rounding->given || rounding->integer >= FIXED_POINT_ROUNDINGS || clq_count(&scale) == 1)
        return true;
    clq_tensor *multipliers = &operands[CLQ_STAGE_MULTIPLIER];
    clq_tensor *shifts = &operands[CLQ_STAGE_SHIFT];
    const clq_tensor absent = {0};
    *multipliers = *shifts = clq_tensor_of(CLQ_INT32, &scale.shape);
    operands[CLQ_STAGE_SCALE] = absent;
    return clq_plan_dense(plan, &scale, scale.dtype) &&
           clq_plan_allocate_derived(plan, multipliers) &&
           clq_plan_allocate_derived(plan, shifts) &&
           clq_plan_multipliers(plan, &scale, multipliers, shifts, &absent);
}

static void define_stage(clq_launch *launch, const clq_tensor *operands, const clq_option *options,
                         clq_dtype result) {
    clq_define_type(launch, "RESULT", result);
    if (clq_dtypes[result].kind == 'f') {
        clq_define_word(launch, "ACTIVATE", "activate_",
                        clq_activations[options[ACTIVATION].integer]);
    } else if (options[ROUNDING].integer >= FIRST_QUANTIZE_DOWN) {
        clq_define_word(launch, "QUANTIZE_DOWN", "",
                        clq_stage_roundings[options[ROUNDING].integer]);
    } else if (result != CLQ_INT32 && result != CLQ_INT64) {
        clq_define_word(launch, "REQUANTIZE", "requantize_",
                        clq_stage_roundings[options[ROUNDING].integer]);
        if (clq_is_given(&operands[CLQ_STAGE_SCALE])) {
            clq_define_type(launch, "SCALE", operands[CLQ_STAGE_SCALE].dtype);
        }
    }
}

bool clq_code_stage_of(const clq_option *options, clq_code_stage *codes) {
    if (!options[DTYPE].given) return false;
    *codes = (clq_code_stage){(clq_dtype)options[DTYPE].integer, (int)options[ROUNDING].integer,
                              (int)options[ZERO_POINT].integer, (int)options[LOW].integer,
                              (int)options[HIGH].integer};
    return CLQ_BYTES & CLQ_ONLY(codes->dtype) && codes->rounding < IN_FLOAT64;
}

bool clq_is_fixed_point(const clq_option *options) {
    clq_code_stage codes;
    return clq_code_stage_of(options, &codes) && codes.rounding < FIXED_POINT_ROUNDINGS;
}

bool clq_rounds_floats_to_even(const clq_option *options) {
    clq_code_stage codes;
    return clq_code_stage_of(options, &codes) && codes.rounding == HALF_EVEN;
}

bool clq_is_nonzero(const clq_tensor *zero_point) {
    return zero_point->buffer || (zero_point->host && clq_scalar_bits(zero_point) != 0);
}

/* A CPU tests for row offsets as it goes, which costs it nothing and saves programs. */
static void pass_offsets(const clq_plan *plan, clq_launch *launch, const clq_offsets *offsets) {
    const bool by_row =
        clq_is_nonzero(&offsets->b_zero_point) || clq_count(&offsets->a_zero_point) > 1;
    const int32_t depth_and_by_row[2] = {(int32_t)offsets->depth, by_row};
    if (!(clq_plan_device(plan)->features & CLQ_HOST_MEMORY))
        clq_define(launch, "ROW_OFFSETS", by_row);
    clq_define(launch, "OFFSETS", 1);
    clq_define(launch, "A_SHIFT", offsets->a_shift);
    clq_pass_parameter(launch, &offsets->a_zero_point, 0);
    clq_pass_parameter(launch, &offsets->b_zero_point, 0);
    clq_pass_parameter(launch, &offsets->row_sums, 0);
    clq_pass_parameter(launch, &offsets->column_sums, 0);
    clq_pass_long(launch, offsets->b_zero_point_batch_step);
    clq_pass(launch, depth_and_by_row, sizeof depth_and_by_row);
}

static void pass_wide_sums(clq_launch *launch, int bits, const clq_offsets *offsets) {
    const int32_t numbers[4] = {offsets->a_shift, (int32_t)offsets->rows, 64 - bits,
                                (int32_t)offsets->depth};
    clq_define(launch, "WIDE_SUMS", 1);
    clq_pass_parameter(launch, &offsets->a_zero_point, 0);
    clq_pass_parameter(launch, &offsets->column_sums, 0);
    clq_pass(launch, numbers, sizeof numbers);
}

bool clq_plan_stage_columns(clq_plan *plan, const clq_stage *stage, int64_t columns) {
    if (!stage->operands) return true;
    bool ok = !stage->options || plan_split_scales(plan, stage->operands, stage->options);
    for (int i = 0; ok && i < STAGE_OPERANDS; i++) {
        ok = i == CLQ_STAGE_ROW_SCALE ||
             clq_plan_parameter(plan, &stage->operands[i], &(clq_shape){1, {columns}});
    }
    return ok;
}

bool clq_plan_epilogue(clq_plan *plan, clq_launch *launch, const clq_output *output,
                       const clq_offsets *offsets) {
    static const clq_option no_options[CLQ_STAGE_OPTION_COUNT];
    clq_tensor no_operands[STAGE_OPERANDS] = {0};
    clq_tensor *operands = output->stage.operands ? output->stage.operands : no_operands;
    const clq_option *options = output->stage.options ? output->stage.options : no_options;
    const clq_shape per_column = {1, {output->columns}};
    clq_tensor bias = output->bias;
    if (!clq_plan_parameter(plan, &bias, &per_column) ||
        !clq_plan_stage_columns(plan, &output->stage, output->columns) ||
        !clq_plan_parameter(plan, &operands[CLQ_STAGE_ROW_SCALE], &output->rows)) {
        return false;
    }

    const bool has_table = clq_is_given(&output->post.table);
    define_stage(launch, operands, options,
                 has_table ? (clq_dtype)options[DTYPE].integer : output->result.dtype);
    clq_pass_tensor(launch, &output->result);
    clq_pass_parameter(launch, &bias, 0);
    for (int i = 0; i < STAGE_OPERANDS; i++) {
        const bool per_row = i == CLQ_STAGE_ROW_SCALE;
        const uint32_t absent = i == CLQ_STAGE_BIAS ? NEGATIVE_ZERO_BITS : per_row ? ONE_BITS : 0;
        clq_pass_parameter(launch, &operands[i], absent);
    }
    const int32_t codes[4] = {(int32_t)options[ZERO_POINT].integer, (int32_t)options[LOW].integer,
                              (int32_t)options[HIGH].integer};
    const float activation[2] = {(float)options[ACTIVATION_A].floating,
                                 (float)options[ACTIVATION_B].floating};
    clq_pass(launch, codes, sizeof codes);
    clq_pass(launch, activation, sizeof activation);
    clq_pass_post_ops(plan, launch, &output->post);
    if (output->wide_bits) {
        pass_wide_sums(launch, output->wide_bits, offsets ? offsets : &(const clq_offsets){0});
    } else if (offsets) {
        pass_offsets(plan, launch, offsets);
    }
    return true;
}
