#include "base/format.h"

#include "base/size.h"

const char clq_offset_binary[] = "offset_binary", clq_raw_bits[] = "raw_bits";

#define INTEGER(id, type, width, least, greatest, point, holder, decoded_by) \
    {.name = #id, \
     .kind = CLQ_INTEGER_ELEMENT, \
     .dtype = (type), \
     .bits = (width), \
     .low = (least), \
     .high = (greatest), \
     .mantissa_bits = (point), \
     .held_as = CLQ_ELEMENT_##holder, \
     .decoder = (decoded_by)},
#define FLOAT_BITS(E, M, extras) ((E) + (M) + ((extras) != CLQ_UNSIGNED))
#define FLOAT(id, type, E, M, excess, extras) \
    {.name = #id, \
     .kind = CLQ_FLOAT_ELEMENT, \
     .dtype = (type), \
     .bits = FLOAT_BITS(E, M, extras), \
     .high = (1 << FLOAT_BITS(E, M, extras)) - 1, \
     .exponent_bits = (E), \
     .mantissa_bits = (M), \
     .bias = (excess), \
     .specials = (extras), \
     .held_as = CLQ_ELEMENT_##id, \
     .decoder = clq_raw_bits},
#define TABLE(id, width) \
    {.name = #id, \
     .kind = CLQ_TABLE_ELEMENT, \
     .dtype = CLQ_UINT8, \
     .bits = (width), \
     .high = (1 << (width)) - 1, \
     .held_as = CLQ_ELEMENT_##id, \
     .decoder = clq_raw_bits},
const clq_element clq_elements[CLQ_ELEMENT_COUNT] = {
    CLQ_INTEGER_ELEMENTS(INTEGER) CLQ_FLOAT_ELEMENTS(FLOAT) TABLE(table16, 4) TABLE(table, 8)};

#define NAME(name, ...) #name,
const char *const clq_element_names[] = {CLQ_ELEMENTS(NAME) NULL};

#define WORD(name, word) word,
const char *const clq_scale_rule_names[] = {CLQ_SCALE_RULES(WORD) NULL};
const char *const clq_match_names[] = {"none",     "torchao",      "compressed-tensors",
                                       "modelopt", "bitsandbytes", NULL};
const char *const clq_format_roundings[] = {"half_even", "half_away",  "half_up", "floor",
                                            "truncate",  "stochastic", NULL};

const clq_element *clq_element_of(clq_dtype dtype) {
    for (int i = 0; CLQ_ONLY(dtype) & CLQ_BYTE_FLOATS && i < CLQ_ELEMENT_COUNT; i++) {
        if (clq_elements[i].dtype == dtype) return &clq_elements[i];
    }
    return NULL;
}

int clq_element_traits(const clq_element *element) {
    return element->mantissa_bits | element->exponent_bits << 4 | (int)element->specials << 8 |
           (int)element->kind << 12 | element->bias << 16;
}

int64_t clq_group_count(const clq_format *format, int64_t length) {
    return format->group_size ? clq_divide_up(length, format->group_size) : 1;
}

int64_t clq_group_length(const clq_format *format, int64_t length) {
    return format->group_size ? clq_min(format->group_size, length) : length;
}
