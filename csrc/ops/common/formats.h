/* A format as an operator's options, and as a kernel's build options. */
#ifndef CLQ_OPS_COMMON_FORMATS_H
#define CLQ_OPS_COMMON_FORMATS_H

#include "base/format.h"
#include "plan/launch.h"
#include "plan/operator.h"

/* `side` is a string, such as "weight". */
#define CLQ_FORMAT_OPTIONS(side) \
    {.name = side "_element", .kind = CLQ_WORD, .words = clq_element_names}, \
        CLQ_INTEGER_OPTION(side "_group_size")

enum { CLQ_FORMAT_ELEMENT, CLQ_FORMAT_GROUP_SIZE, CLQ_FORMAT_OPTION_COUNT };

clq_format clq_format_from(const clq_option *options);

/* A ValueError unless the options are those of a format whose codes kernels can pack and decode. */
bool clq_check_held_format(const clq_option *options, clq_status *status);

/* For kernels/common/formats.h. */
void clq_define_format(clq_launch *launch, const clq_format *format);

#endif
