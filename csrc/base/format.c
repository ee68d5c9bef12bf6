#include "base/format.h"

#include "base/size.h"

const char clq_offset_binary[] = "offset_binary";

#define DESCRIPTION(name, dtype, bits, low, high, held_as, decoder) \
    {#name, dtype, bits, low, high, CLQ_ELEMENT_##held_as, decoder},
const clq_element clq_elements[CLQ_ELEMENT_COUNT] = {CLQ_ELEMENTS(DESCRIPTION)};

#define NAME(name, ...) #name,
const char *const clq_element_names[] = {CLQ_ELEMENTS(NAME) NULL};

int64_t clq_group_count(const clq_format *format, int64_t length) {
    return format->group_size ? clq_divide_up(length, format->group_size) : 1;
}

int64_t clq_group_length(const clq_format *format, int64_t length) {
    return format->group_size ? clq_min(format->group_size, length) : length;
}
