/* weight_rows decodes some rows of a layer's weight where it lies packed, for either product. So
 * one copy of the codes serves an embedding and the head that is tied to it. An index that is out
 * of range gives a row of NaN. */
#include "ops/grouped/grouped.h"
#include "ops/matmul/weights.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { INDEXES, WEIGHTS, SCALES, ZERO_POINTS, OFFSETS, TABLE, GLOBAL_SCALE };
enum { FORMAT, FRACTION_BITS = CLQ_FORMAT_OPTION_COUNT, DTYPE };
enum { WORD_LOG2 = 2, ONE_BITS = 0x3f800000 };

static bool is_grouped(const clq_tensor *weights) {
    return weights->packing >= CLQ_GROUPED_COLUMNS;
}

static bool has_shape(const clq_tensor *part, int64_t groups, int64_t columns) {
    return !clq_is_given(part) || clq_shape_equal(&part->shape, &(clq_shape){2, {groups, columns}});
}

static bool check(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands, *weights = &operands[WEIGHTS];
    if (!clq_check_held_format(&arguments->options[FORMAT], status)) return false;
    if (operands[INDEXES].shape.ndim != 1 || weights->shape.ndim != 2 || !weights->packing ||
        !weights->shape.size[1]) {
        return clq_fail(status, CLQ_VALUE_ERROR, "it takes a vector of indexes, and packed rows");
    }
    const clq_format format = clq_format_from(&arguments->options[FORMAT]);
    const int64_t depth = weights->shape.size[0], columns = weights->shape.size[1];
    const int64_t groups = clq_group_count(&format, depth);
    const bool in_words = clq_has_byte_scales(&format);
    if (!has_shape(&operands[SCALES], in_words ? clq_divide_up(groups, 4) : groups, columns) ||
        !has_shape(&operands[ZERO_POINTS], groups, columns) ||
        !has_shape(&operands[OFFSETS], groups, columns)) {
        return clq_fail(status, CLQ_VALUE_ERROR, "the scales do not suit the weights");
    }
    results[0] = clq_tensor_of((clq_dtype)arguments->options[DTYPE].integer,
                               &(clq_shape){2, {operands[INDEXES].shape.size[0], depth}});
    return true;
}

static int32_t log2_of(int power) {
    int32_t log2 = 0;
    while (power >>= 1) log2++;
    return log2;
}

/* From `columns` to `runs`. */
static void pass_layout(clq_launch *launch, const clq_tensor *weights, const clq_format *format) {
    const bool grouped = is_grouped(weights);
    const int layout = weights->packing;
    const int32_t runs[4] = {grouped ? clq_grouped_panel_log2(weights)
                                     : log2_of(clq_padding_of(layout).columns),
                             grouped ? WORD_LOG2 : log2_of(clq_run_of(layout)),
                             clq_field_bits(format->element), grouped ? 0 : 0x80};
    clq_pass_long(launch, weights->shape.size[1]);
    clq_pass_long(launch,
                  grouped ? 4 * clq_grouped_words(weights, format) : clq_packed_depth(weights));
    clq_pass_long(launch, clq_max(clq_group_length(format, weights->shape.size[0]), 1));
    clq_pass(launch, runs, sizeof runs);
}

/* Such weights are narrow, so the copy is small. */
static bool plan_panels(clq_plan *plan, clq_tensor *weights) {
    if (weights->packing != CLQ_UNPADDED) return true;
    clq_tensor plain = *weights;
    clq_see_through_unpadded(&plain);
    return clq_plan_pack(plan, &plain, CLQ_COLUMNS, false, NULL, weights);
}

static bool plan_call(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *operands = arguments->operands, *global_scale = &operands[GLOBAL_SCALE];
    if (!plan_panels(plan, &operands[WEIGHTS]) ||
        !clq_plan_parameter(plan, global_scale, &global_scale->shape))
        return false;
    const clq_format format = clq_format_from(&arguments->options[FORMAT]);
    const int32_t traits[4] = {
        format.element->kind == CLQ_FLOAT_ELEMENT ? clq_element_traits(format.element) : 0,
        clq_has_byte_scales(&format) ? clq_element_traits(clq_element_of(format.scale_dtype)) : 0,
        (int32_t)arguments->options[FRACTION_BITS].integer, 0};
    clq_launch launch = {.path = "grouped/rows.cl"};
    clq_define_type(&launch, "RESULT", results[0].dtype);
    clq_pass_tensor(&launch, &operands[INDEXES]);
    clq_pass_tensor(&launch, &results[0]);
    clq_pass_bytes(&launch, &operands[WEIGHTS]);
    for (int part = SCALES; part <= TABLE; part++) clq_pass_tensor(&launch, &operands[part]);
    clq_pass_parameter(&launch, global_scale, ONE_BITS);
    clq_pass_long(&launch,
                  clq_is_given(global_scale) && format.match == CLQ_MATCH_COMPRESSED_TENSORS);
    pass_layout(&launch, &operands[WEIGHTS], &format);
    clq_pass(&launch, traits, sizeof traits);
    return clq_plan_vectors(plan, &launch, results[0].shape.size[0], results[0].shape.size[1]);
}

static void narrow(clq_arguments *arguments, clq_window *window) {
    clq_window_widen(window, -1);
    clq_narrow(&arguments->operands[INDEXES], 0, window, 1);
}

const clq_operator clq_op_weight_rows = {
    .name = "weight_rows",
    .operands =
        {
            {"indexes", CLQ_ONLY(CLQ_INT64), CLQ_DENSE},
            {"weights", CLQ_ONLY(CLQ_INT8), CLQ_WEIGHTS},
            {"scales", CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
            {"zero_points", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT8), CLQ_DENSE},
            {"offsets", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"weight_table", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"global_scale", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_PARAMETER},
        },
    .options =
        {
            CLQ_FORMAT_OPTIONS("weight"),
            CLQ_INTEGER_OPTION("fraction_bits"),
            {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_FLOATS},
        },
    .variants = &clq_only_portable,
    .check = check,
    .plan = plan_call,
    .narrow = narrow,
};
