/* The operators encode, fake_quantize and decode. */
#include "ops/quantize/encode.h"

#include "ops/common/checks.h"
#include "ops/common/formats.h"
#include "ops/quantize/cast.h"
#include "plan/copy.h"

enum { X, TABLE, GLOBAL_SCALE, SCALES, SHIFTS, PERMUTATION };
enum { FIRST_INDEX = CLQ_FORMAT_OPTION_COUNT, DTYPE = CLQ_FORMAT_OPTION_COUNT };

static bool check_input(const clq_arguments *arguments, const clq_format *format,
                        clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    return clq_check_encoding(format, &operands[TABLE], &operands[GLOBAL_SCALE], status) &&
           (format->per_tensor || clq_check_axes("x", &operands[X], 1, "[..., K]", status));
}

static bool plan_global_scale(clq_plan *plan, clq_arguments *arguments) {
    clq_tensor *scale = &arguments->operands[GLOBAL_SCALE];
    return clq_plan_parameter(plan, scale, &scale->shape);
}

/* An operator has two results. So where a format has a third part, the second result is the bytes
 * of that part and of the scales, with the wider type first. */
static clq_tensor *third_of(clq_encoded *parts) {
    return clq_is_given(&parts->shifts) ? &parts->shifts : &parts->global_scale;
}

static bool check_encode(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_format format = clq_format_from(arguments->options);
    if (!check_input(arguments, &format, status)) return false;
    clq_encoded parts = clq_describe_encoded(&format, &arguments->operands[X].shape);
    const clq_tensor *third = third_of(&parts);
    results[0] = parts.codes;
    results[1] =
        clq_is_given(third)
            ? clq_vector_of(CLQ_UINT8, clq_byte_count(&parts.scales) + clq_byte_count(third))
            : parts.scales;
    return true;
}

static void place_in(clq_tensor *part, const clq_tensor *memory, int64_t offset) {
    part->buffer = memory->buffer;
    part->offset = memory->offset + offset;
}

static bool plan_encode(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *operands = arguments->operands;
    const clq_format format = clq_format_from(arguments->options);
    clq_encoded parts = clq_describe_encoded(&format, &operands[X].shape);
    clq_tensor *third = third_of(&parts);
    parts.codes = results[0];
    parts.table = operands[TABLE];
    const bool scales_lead = !clq_is_given(third) || clq_item_size(third) < 4;
    place_in(&parts.scales, &results[1], scales_lead ? 0 : clq_byte_count(third));
    if (clq_is_given(third))
        place_in(third, &results[1], scales_lead ? clq_byte_count(&parts.scales) : 0);
    return plan_global_scale(plan, arguments) &&
           clq_plan_encode(plan, &format, &operands[X], &operands[GLOBAL_SCALE], &parts);
}

#define FORMAT_OPERANDS \
    {"table", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE}, { \
        "global_scale", CLQ_OPTIONAL | CLQ_ONLY(CLQ_FLOAT32), CLQ_PARAMETER \
    }

const clq_operator clq_op_encode = {
    .name = "encode",
    .operands = {{"x", CLQ_ANY_FLOAT, CLQ_DENSE}, FORMAT_OPERANDS},
    .options = {CLQ_FORMAT_OPTIONS("x")},
    .variants = &clq_only_portable,
    .check = check_encode,
    .plan = plan_encode,
};

static bool check_fake(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *x = &arguments->operands[X];
    const clq_format format = clq_format_from(arguments->options);
    results[0] = clq_tensor_of(x->dtype, &x->shape);
    return check_input(arguments, &format, status);
}

static bool plan_fake(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_tensor *operands = arguments->operands;
    clq_format format = clq_format_from(arguments->options);
    format.first_index = arguments->options[FIRST_INDEX].integer;
    return plan_global_scale(plan, arguments) &&
           clq_plan_fake_quantize(plan, &format, &operands[X], &operands[GLOBAL_SCALE],
                                  &operands[TABLE], NULL, results);
}

static void align_to_blocks(const clq_format *format, clq_window *window) {
    if (format->per_tensor) return;
    clq_window_align(window, -1, clq_group_length(format, clq_shape_size(&window->whole, -1)));
    if (format->group_rows && window->whole.ndim > 1)
        clq_window_align(window, -2, clq_min(format->group_rows, CLQ_TOO_LARGE));
}

static void narrow_fake(clq_arguments *arguments, clq_window *window) {
    const clq_format format = clq_format_from(arguments->options);
    align_to_blocks(&format, window);
    if ((format.per_tensor || format.rule == CLQ_RULE_TWO_LEVEL) &&
        !clq_is_given(&arguments->operands[GLOBAL_SCALE]))
        *window = clq_whole_window(&window->whole);
    if (format.rounding == CLQ_STOCHASTIC)
        clq_narrow_indexes(window, &arguments->options[FIRST_INDEX]);
    clq_narrow(&arguments->operands[X], 0, window, 0);
}

const clq_operator clq_op_fake_quantize = {
    .name = "fake_quantize",
    .operands = {{"x", CLQ_ANY_FLOAT, CLQ_DENSE}, FORMAT_OPERANDS},
    .options = {CLQ_FORMAT_OPTIONS("x"), CLQ_INTEGER_OPTION("first_index")},
    .variants = &clq_only_portable,
    .check = check_fake,
    .plan = plan_fake,
    .narrow = narrow_fake,
};

static bool check_part(const char *name, const clq_tensor *part, const clq_tensor *wanted,
                       clq_status *status) {
    return (part->dtype == wanted->dtype && clq_shape_equal(&part->shape, &wanted->shape)) ||
           clq_fail(status, CLQ_VALUE_ERROR, "%s must be %s of shape %s", name,
                    clq_dtypes[wanted->dtype].name, clq_shape_text(&wanted->shape).text);
}

static bool check_decode(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *operands = arguments->operands;
    const clq_format format = clq_format_from(arguments->options);
    if (!check_input(arguments, &format, status)) return false;
    const clq_encoded parts = clq_describe_encoded(&format, &operands[X].shape);
    const clq_tensor columns = clq_vector_of(CLQ_INT32, clq_shape_size(&operands[X].shape, -1));
    const clq_option *dtype = &arguments->options[DTYPE];
    results[0] =
        clq_tensor_of(dtype->given ? (clq_dtype)dtype->integer : CLQ_FLOAT32, &operands[X].shape);
    return check_part("scales", &operands[SCALES], &parts.scales, status) &&
           check_part("shifts", &operands[SHIFTS], &parts.shifts, status) &&
           (!clq_is_given(&operands[PERMUTATION]) ||
            check_part("permutation", &operands[PERMUTATION], &columns, status));
}

static bool plan_decode(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    if (!plan_global_scale(plan, arguments)) return false;
    const clq_tensor *operands = arguments->operands;
    const clq_format format = clq_format_from(arguments->options);
    const clq_encoded parts = {operands[X],      operands[SCALES],
                               operands[SHIFTS], operands[GLOBAL_SCALE],
                               operands[TABLE],  operands[PERMUTATION]};
    return clq_plan_decode(plan, &format, &parts, results);
}

static void narrow_decode(clq_arguments *arguments, clq_window *window) {
    const clq_format format = clq_format_from(arguments->options);
    clq_tensor *operands = arguments->operands;
    const int down = window->whole.ndim - 2;
    if (down >= -1) clq_window_widen(window, -1);
    align_to_blocks(&format, window);
    clq_narrow(&operands[X], 0, window, 0);
    clq_window blocks = *window;
    if (format.group_rows && down >= 0) {
        blocks.start[down] /= format.group_rows;
        blocks.stop[down] = clq_divide_up(blocks.stop[down], format.group_rows);
    }
    clq_narrow(&operands[SCALES], 0, &blocks, 0);
    clq_narrow(&operands[SHIFTS], 0, &blocks, 0);
}

const clq_operator clq_op_decode = {
    .name = "decode",
    .operands =
        {
            {"codes", CLQ_BYTES, CLQ_DENSE},
            FORMAT_OPERANDS,
            {"scales", CLQ_FLOATS | CLQ_ONLY(CLQ_UINT8), CLQ_DENSE},
            {"shifts", CLQ_OPTIONAL | CLQ_BYTES | CLQ_ONLY(CLQ_FLOAT32), CLQ_DENSE},
            {"permutation", CLQ_OPTIONAL | CLQ_ONLY(CLQ_INT32), CLQ_DENSE},
        },
    .options = {CLQ_FORMAT_OPTIONS("x"), {.name = "dtype", .kind = CLQ_DTYPE, .types = CLQ_FLOATS}},
    .variants = &clq_only_portable,
    .check = check_decode,
    .plan = plan_decode,
    .narrow = narrow_decode,
};
