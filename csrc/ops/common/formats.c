#include "ops/common/formats.h"

clq_format clq_format_from(const clq_option *options) {
    const clq_option *element = &options[CLQ_FORMAT_ELEMENT];
    return (clq_format){.element = element->given ? &clq_elements[element->integer] : NULL,
                        .group_size = options[CLQ_FORMAT_GROUP_SIZE].integer,
                        .group_rows = options[CLQ_FORMAT_GROUP_ROWS].integer,
                        .per_tensor = options[CLQ_FORMAT_PER_TENSOR].integer != 0,
                        .scale_dtype = (clq_dtype)options[CLQ_FORMAT_SCALE_DTYPE].integer,
                        .rule = (clq_scale_rule)options[CLQ_FORMAT_RULE].integer,
                        .match = (clq_match)options[CLQ_FORMAT_MATCH].integer,
                        .rounding = (int)options[CLQ_FORMAT_ROUNDING].integer,
                        .seed = options[CLQ_FORMAT_SEED].integer};
}

bool clq_check_held_format(const clq_option *options, clq_status *status) {
    const clq_format format = clq_format_from(options);
    if (!format.element) return clq_fail(status, CLQ_VALUE_ERROR, "codes need an element");
    if (!format.element->decoder) {
        return clq_fail(status, CLQ_VALUE_ERROR, "a device holds %s codes as %s",
                        format.element->name, clq_elements[format.element->held_as].name);
    }
    return !options[CLQ_FORMAT_GROUP_SIZE].given || format.group_size >= 1 ||
           clq_fail(status, CLQ_VALUE_ERROR, "group_size must be 1 or more");
}

void clq_define_format(clq_launch *launch, const clq_format *format) {
    clq_define(launch, "FIELD_BITS", clq_field_bits(format->element));
    clq_define_word(launch, "DECODER", "", format->element->decoder);
}
