/* A format as an operator's options, and as a kernel's build options. */
#ifndef CLQ_OPS_COMMON_FORMATS_H
#define CLQ_OPS_COMMON_FORMATS_H

#include "base/format.h"
#include "plan/launch.h"
#include "plan/operator.h"

/* `side` is a string, such as "weight". */
#define CLQ_FORMAT_OPTIONS(side) \
    {.name = side "_element", .kind = CLQ_WORD, .words = clq_element_names}, \
        CLQ_INTEGER_OPTION(side "_group_size"), CLQ_INTEGER_OPTION(side "_group_rows"), \
        CLQ_INTEGER_OPTION(side "_per_tensor"), \
        {.name = side "_scale_dtype", .kind = CLQ_DTYPE, .types = CLQ_SCALE_TYPES}, \
        {.name = side "_rule", .kind = CLQ_WORD, .words = clq_scale_rule_names}, \
        {.name = side "_match", .kind = CLQ_WORD, .words = clq_match_names}, \
        {.name = side "_rounding", .kind = CLQ_WORD, .words = clq_format_roundings}, \
        CLQ_INTEGER_OPTION(side "_seed")
#define CLQ_SCALE_TYPES (CLQ_FLOATS | CLQ_ONLY(CLQ_FLOAT8_E4M3FN) | CLQ_ONLY(CLQ_FLOAT8_E8M0FNU))

enum {
    CLQ_FORMAT_ELEMENT,
    CLQ_FORMAT_GROUP_SIZE,
    CLQ_FORMAT_GROUP_ROWS,
    CLQ_FORMAT_PER_TENSOR,
    CLQ_FORMAT_SCALE_DTYPE,
    CLQ_FORMAT_RULE,
    CLQ_FORMAT_MATCH,
    CLQ_FORMAT_ROUNDING,
    CLQ_FORMAT_SEED,
    CLQ_FORMAT_OPTION_COUNT,
};

clq_format clq_format_from(const clq_option *options);

/* A ValueError unless the options are those of a format whose codes kernels can pack and decode. */
bool clq_check_held_format(const clq_option *options, clq_status *status);

/* For kernels/common/formats.h. */
void clq_define_format(clq_launch *launch, const clq_format *format);

#endif
