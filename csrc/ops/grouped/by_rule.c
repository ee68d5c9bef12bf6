#include "ops/grouped/by_rule.h"

#include "ops/gemm/scaled.h"
#include "ops/grouped/inputs.h"
#include "plan/copy.h"

enum { SCALE = CLQ_LINEAR_STAGE + CLQ_STAGE_SCALE, BIAS = CLQ_LINEAR_STAGE + CLQ_STAGE_BIAS };
enum { FP8_BLOCK = 128 };

static bool is_for_hopper(const clq_plan *plan) { return plan->variant->needs & CLQ_NVIDIA_WGMMA; }

/* With other block scales, bfloat16 is the faster way. */
static bool is_hoppers_fp8(const clq_format *format) {
    const clq_dtype dtype = format->element ? format->element->dtype : CLQ_ABSENT;
    return (dtype == CLQ_FLOAT8_E4M3FN || dtype == CLQ_FLOAT8_E5M2) &&
           (!format->group_size ||
            (format->group_size == FP8_BLOCK && format->scale_dtype == CLQ_ABSENT));
}

bool clq_sums_by_rule(const clq_plan *plan, const clq_arguments *arguments) {
    const clq_option *options = arguments->options;
    if (clq_rule_from(&options[CLQ_GROUPED_RULE]).kind != CLQ_FASTEST_SUMS) return true;
    const clq_format weights = clq_format_from(&options[CLQ_GROUPED_WEIGHT_FORMAT]);
    const clq_format inputs = clq_format_from(&options[CLQ_GROUPED_INPUT_FORMAT]);
    const bool has_whole_tiles = weights.group_rows && weights.group_rows % FP8_BLOCK == 0;
    return is_for_hopper(plan) && is_hoppers_fp8(&weights) && is_hoppers_fp8(&inputs) &&
           (!weights.group_size || has_whole_tiles);
}

static bool plan_input_factor(clq_plan *plan, clq_arguments *arguments, clq_factor *factor) {
    const clq_input_format inputs = clq_input_format_of(arguments);
    const clq_format *format = &inputs.format;
    clq_encoded encoded;
    if (!clq_plan_input_codes(plan, &inputs, &arguments->operands[CLQ_LINEAR_X], &encoded))
        return false;
    if (format->scale_dtype != CLQ_ABSENT) encoded.scales.dtype = format->scale_dtype;
    *factor = (clq_factor){.codes = encoded.codes,
                           .element = format->element,
                           .group_lines = !format->per_tensor,
                           .group_size = format->group_size,
                           .scales = encoded.scales,
                           .shifts = encoded.shifts,
                           .global_scale = encoded.global_scale,
                           .divides = format->match == CLQ_MATCH_COMPRESSED_TENSORS,
                           .table = encoded.table};
    return true;
}

/* From [groups, N], in which each output of a block has a copy, to [blocks of outputs, groups]. */
static clq_tensor by_block(const clq_tensor *by_group, int64_t group_lines) {
    if (!clq_is_given(by_group)) return *by_group;
    clq_tensor blocks = clq_transposed(by_group);
    blocks.shape.size[0] = clq_divide_up(blocks.shape.size[0], group_lines);
    if (blocks.shape.size[0] > 1) blocks.stride[0] *= group_lines;
    return blocks;
}

/* Columns of raw bytes are read where they lie. */
static bool plan_weight_codes(clq_plan *plan, const clq_tensor *packed, const clq_format *format,
                              clq_factor *factor) {
    const clq_shape lines = clq_transposed(packed).shape;
    factor->codes = clq_tensor_of(CLQ_INT8, &lines);
    factor->padded = packed->packing == CLQ_GROUPED_COLUMNS &&
                     clq_field_bits(format->element) == 8 &&
                     format->element->kind != CLQ_INTEGER_ELEMENT;
    if (!factor->padded) {
        return clq_plan_allocate_derived(plan, &factor->codes) &&
               clq_plan_grouped_unpack(plan, packed, format, &factor->codes);
    }
    factor->codes.buffer = packed->buffer;
    factor->codes.offset = packed->offset;
    factor->codes.stride[0] = 4 * clq_grouped_words(packed, format);
    return true;
}

static bool plan_weight_factor(clq_plan *plan, clq_arguments *arguments, clq_factor *factor) {
    clq_tensor *operands = arguments->operands, *scale = &operands[SCALE];
    const clq_tensor *packed = &operands[CLQ_LINEAR_WEIGHTS];
    const clq_format format = clq_format_from(&arguments->options[CLQ_GROUPED_WEIGHT_FORMAT]);
    const int64_t lines = format.group_size ? clq_max(format.group_rows, 1) : 1;
    if (!clq_plan_parameter(plan, scale, &scale->shape)) return false;
    *factor = (clq_factor){.element = format.element,
                           .group_lines = lines,
                           .group_size = format.group_size,
                           .scales = by_block(&operands[CLQ_GROUPED_SCALES], lines),
                           .shifts = by_block(&operands[CLQ_GROUPED_ZERO_POINTS], lines),
                           .divides = format.match == CLQ_MATCH_COMPRESSED_TENSORS,
                           .table = operands[CLQ_GROUPED_WEIGHT_TABLE]};
    if (clq_is_given(&factor->scales)) {
        factor->global_scale = *scale;
    } else if (clq_is_given(scale)) {
        factor->scales = clq_reshaped(scale, &(clq_shape){2, {clq_count(scale), 1}});
    }
    return plan_weight_codes(plan, packed, &format, factor);
}

bool clq_plan_by_rule(clq_plan *plan, clq_arguments *arguments, const clq_output *output) {
    const clq_option *activation = &output->stage.options[CLQ_STAGE_OPTION_COUNT - 3];
    const clq_option options[CLQ_FLOAT_OUTPUT_OPTION_COUNT] = {
        {.floating = 1}, {.floating = 1}, activation[0], activation[1], activation[2]};
    const clq_shape shape = clq_shape_with(&output->rows, output->columns);
    const clq_float_output floats = {.options = options,
                                     .addend = arguments->operands[BIAS],
                                     .shape = shape,
                                     .columns = output->columns,
                                     .result = clq_reshaped(&output->result, &shape)};
    const clq_rule rule = clq_rule_from(&arguments->options[CLQ_GROUPED_RULE]);
    const clq_variant *variant =
        is_for_hopper(plan) ? NULL
                            : clq_variant_named(&clq_gemm_variants, "portable", plan->status);
    clq_factor x, weights;
    return plan_input_factor(plan, arguments, &x) &&
           plan_weight_factor(plan, arguments, &weights) &&
           clq_plan_scaled_product(plan, variant, &x, &weights, &rule, NULL, &floats);
}
