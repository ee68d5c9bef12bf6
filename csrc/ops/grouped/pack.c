/* grouped_pack gives the bytes of a layout; the caller keeps the shape and the layout beside them.
 */
#include "ops/grouped/grouped.h"
#include "plan/segments.h"

enum { FORMAT, LAYOUT = FORMAT + CLQ_FORMAT_OPTION_COUNT };
enum { PANEL_LOG2 = 4 };

int clq_grouped_panel_log2(const clq_tensor *packed) {
    return packed->packing == CLQ_GROUPED_PANELS ? PANEL_LOG2 : 0;
}

static int64_t padded_columns(const clq_tensor *packed) {
    return clq_round_up(packed->shape.size[1], INT64_C(1) << clq_grouped_panel_log2(packed));
}

int64_t clq_grouped_words(const clq_tensor *packed, const clq_format *format) {
    const int step =
        packed->packing == CLQ_GROUPED_PANELS ? CLQ_GROUPED_CHUNK : CLQ_GROUPED_PADDING;
    return clq_round_up(packed->shape.size[0], step) / (32 / clq_field_bits(format->element));
}

static clq_tensor bytes_of(const clq_tensor *packed, const clq_format *format) {
    return clq_vector_of(CLQ_UINT8,
                         clq_times(padded_columns(packed), 4 * clq_grouped_words(packed, format)));
}

static clq_tensor packed_form(const clq_tensor *codes, int layout) {
    return (clq_tensor){.dtype = CLQ_INT8, .shape = clq_transposed(codes).shape, .packing = layout};
}

/* Passes a kernel's arguments up to the end of its LAYOUT. */
static clq_launch launch_of(const char *path, const clq_tensor *codes, const clq_tensor *packed,
                            const clq_format *format) {
    clq_launch launch = {.path = path};
    clq_define_format(&launch, format);
    clq_pass_tensor(&launch, codes);
    clq_pass_bytes(&launch, packed);
    clq_pass_long(&launch, packed->shape.size[0]);
    clq_pass_long(&launch, packed->shape.size[1]);
    clq_pass_long(&launch, clq_grouped_words(packed, format));
    clq_pass_long(&launch, clq_grouped_panel_log2(packed));
    return launch;
}

bool clq_plan_grouped_pack(clq_plan *plan, const clq_tensor *codes, const clq_format *format,
                           int layout, const clq_tensor *memory, clq_tensor *packed) {
    *packed = packed_form(codes, layout);
    clq_tensor bytes = memory ? *memory : bytes_of(packed, format);
    if (!memory && !clq_plan_allocate_derived(plan, &bytes)) return false;
    packed->buffer = bytes.buffer;
    packed->offset = bytes.offset;
    const clq_launch launch = launch_of("grouped/pack.cl", codes, packed, format);
    return clq_plan_items(plan, &launch, padded_columns(packed), clq_grouped_words(packed, format));
}

bool clq_plan_grouped_unpack(clq_plan *plan, const clq_tensor *packed, const clq_format *format,
                             const clq_tensor *codes) {
    const clq_launch launch = launch_of("grouped/unpack.cl", codes, packed, format);
    return clq_plan_items(plan, &launch, packed->shape.size[1], packed->shape.size[0]);
}

static bool check_layout(const clq_tensor *packed, const clq_option *options, clq_status *status) {
    if (packed->packing != CLQ_GROUPED_COLUMNS && packed->packing != CLQ_GROUPED_PANELS) {
        return clq_fail(status, CLQ_VALUE_ERROR, "there is no such weight layout");
    }
    return clq_check_held_format(&options[FORMAT], status) &&
           clq_check_product_size(1, packed->shape.size[1], packed->shape.size[0], status);
}

static bool check_pack(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *codes = &arguments->operands[0];
    const clq_option *options = arguments->options;
    if (codes->shape.ndim != 2) return clq_fail(status, CLQ_VALUE_ERROR, "codes must be [out, in]");
    const clq_tensor packed = packed_form(codes, (int)options[LAYOUT].integer);
    if (!check_layout(&packed, options, status)) return false;
    const clq_format format = clq_format_from(&options[FORMAT]);
    results[0] = bytes_of(&packed, &format);
    return true;
}

static bool plan_pack(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_option *options = arguments->options;
    const clq_format format = clq_format_from(&options[FORMAT]);
    clq_tensor packed;
    return clq_plan_grouped_pack(plan, &arguments->operands[0], &format,
                                 (int)options[LAYOUT].integer, &results[0], &packed);
}

const clq_operator clq_op_grouped_pack = {
    .name = "grouped_pack",
    .operands = {{"codes", CLQ_ONLY(CLQ_INT8), CLQ_DENSE}},
    .options = {CLQ_FORMAT_OPTIONS("weight"), CLQ_INTEGER_OPTION("layout")},
    .variants = &clq_only_portable,
    .check = check_pack,
    .plan = plan_pack,
};

static bool check_unpack(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *packed = &arguments->operands[0];
    if (!check_layout(packed, arguments->options, status)) return false;
    const clq_tensor transposed = clq_transposed(packed);
    results[0] = clq_tensor_of(CLQ_INT8, &transposed.shape);
    return true;
}

static bool plan_unpack(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    const clq_format format = clq_format_from(&arguments->options[FORMAT]);
    return clq_plan_grouped_unpack(plan, &arguments->operands[0], &format, &results[0]);
}

const clq_operator clq_op_grouped_unpack = {
    .name = "grouped_unpack",
    .operands = {{"weights", CLQ_ONLY(CLQ_INT8), CLQ_WEIGHTS}},
    .options = {CLQ_FORMAT_OPTIONS("weight")},
    .variants = &clq_only_portable,
    .check = check_unpack,
    .plan = plan_unpack,
};
