#include "ops/grouped/inputs.h"

#include "ops/grouped/grouped.h"
#include "ops/quantize/quantize.h"
#include "plan/segments.h"

clq_input_format clq_input_format_of(clq_arguments *arguments) {
    return (clq_input_format){clq_format_from(&arguments->options[CLQ_GROUPED_INPUT_FORMAT]),
                              &arguments->operands[CLQ_LINEAR_INPUT_SCALE],
                              &arguments->operands[CLQ_GROUPED_INPUT_TABLE]};
}

static bool has_row_scales(const clq_format *format) {
    const clq_element *element = format->element;
    const bool is_whole = element->kind == CLQ_INTEGER_ELEMENT && !element->mantissa_bits;
    return !format->group_size && format->scale_dtype == CLQ_ABSENT &&
           format->rule != CLQ_RULE_ZERO_POINT && format->rule != CLQ_RULE_OFFSET &&
           (is_whole || element->kind == CLQ_FLOAT_ELEMENT);
}

bool clq_has_whole_rows(const clq_format *format) {
    return format->element && format->element->kind == CLQ_INTEGER_ELEMENT &&
           has_row_scales(format);
}

bool clq_is_plain_int8(const clq_format *format) {
    return format->element == &clq_elements[CLQ_ELEMENT_int8] && has_row_scales(format) &&
           !format->per_tensor && format->rule == CLQ_RULE_AMAX && !format->rounding;
}

bool clq_ties_rows(const clq_format *format, const clq_tensor *static_scale) {
    const bool has_tensor_scale = format->per_tensor || format->rule == CLQ_RULE_TWO_LEVEL;
    return (has_tensor_scale && !clq_is_given(static_scale)) || format->rounding == CLQ_STOCHASTIC;
}

bool clq_plan_permuted(clq_plan *plan, clq_tensor *x, const clq_tensor *order) {
    if (!clq_is_given(order)) return true;
    const clq_tensor given = *x;
    *x = clq_tensor_of(given.dtype, &given.shape);
    if (!clq_plan_allocate(plan, x)) return false;
    clq_launch launch = {.path = "grouped/permute.cl"};
    clq_define_type(&launch, "FLOAT", given.dtype);
    clq_pass_tensor(&launch, &given);
    clq_pass_tensor(&launch, x);
    clq_pass_tensor(&launch, order);
    return clq_plan_items(plan, &launch, x->shape.size[0], x->shape.size[1]);
}

bool clq_plan_smoothed(clq_plan *plan, clq_tensor *x, clq_tensor *factors) {
    if (!clq_is_given(factors)) return true;
    const clq_tensor given = *x, divisors = *factors;
    *x = clq_tensor_of(CLQ_FLOAT32, &given.shape);
    *factors = (clq_tensor){0};
    return clq_plan_allocate(plan, x) && clq_plan_scale_columns(plan, &given, &divisors, true, x);
}

bool clq_plan_input_codes(clq_plan *plan, const clq_input_format *inputs, const clq_tensor *x,
                          clq_encoded *encoded) {
    *encoded = clq_describe_encoded(&inputs->format, &x->shape);
    clq_tensor *parts[] = {&encoded->codes, &encoded->scales, &encoded->shifts,
                           &encoded->global_scale};
    for (int i = 0; i < CLQ_COUNT(parts); i++) {
        if (clq_is_given(parts[i]) && !clq_plan_allocate(plan, parts[i])) return false;
    }
    encoded->table = *inputs->table;
    return clq_plan_encode(plan, &inputs->format, x, inputs->static_scale, encoded);
}

bool clq_plan_code_values(clq_plan *plan, const clq_input_format *inputs, const clq_tensor *x,
                          const clq_tensor *rows, clq_tensor *row_scales) {
    const clq_format *format = &inputs->format;
    const clq_element *element = format->element;
    clq_encoded encoded;
    if (!clq_plan_input_codes(plan, inputs, x, &encoded)) return false;
    *row_scales = clq_reshaped(&encoded.scales, &(clq_shape){1, {clq_count(&encoded.scales)}});
    const bool is_float = element->kind == CLQ_FLOAT_ELEMENT;
    const int32_t meaning[2] = {is_float ? clq_element_traits(element) : 0,
                                (element->low + element->high + 1) / 2};
    clq_launch launch = {.path = "grouped/code_values.cl"};
    clq_define_type(&launch, "VALUE", rows->dtype);
    clq_pass_bytes(&launch, &encoded.codes);
    clq_pass_tensor(&launch, rows);
    clq_pass(&launch, meaning, sizeof meaning);
    clq_pass_long(&launch, x->shape.size[1]);
    return clq_plan_vectors(plan, &launch, rows->shape.size[0], rows->shape.size[1]);
}

bool clq_plan_input_values(clq_plan *plan, const clq_input_format *inputs, clq_tensor *x,
                           clq_tensor *row_scales) {
    const clq_format *format = &inputs->format;
    const bool two_level = format->rule == CLQ_RULE_TWO_LEVEL, by_row = has_row_scales(format);
    const bool has_powers =
        format->scale_dtype == CLQ_FLOAT8_E8M0FNU && format->element->kind != CLQ_TABLE_ELEMENT;
    const clq_tensor given = *x;
    *x =
        clq_tensor_of(two_level || by_row || has_powers ? CLQ_BFLOAT16 : CLQ_FLOAT32, &given.shape);
    if (two_level) *row_scales = clq_vector_of(CLQ_FLOAT32, 1);
    if (!clq_plan_allocate(plan, x) || (two_level && !clq_plan_allocate(plan, row_scales)))
        return false;
    if (by_row) return clq_plan_code_values(plan, inputs, &given, x, row_scales);
    return clq_plan_fake_quantize(plan, format, &given, inputs->static_scale, inputs->table,
                                  two_level ? row_scales : NULL, x);
}
