/* How `axis` and `group_size` give each element its scale and zero point, as in ONNX. */
#ifndef CLQ_OPS_QUANTIZE_CHANNELS_H
#define CLQ_OPS_QUANTIZE_CHANNELS_H

#include "plan/operator.h"

/* An operator that uses this header lists these options first. */
enum { CLQ_AXIS, CLQ_GROUP_SIZE, CLQ_CHANNEL_OPTION_COUNT };
#define CLQ_CHANNEL_OPTIONS \
    {.name = "axis", .kind = CLQ_INTEGER}, { .name = "group_size", .kind = CLQ_INTEGER }

/* The tensor seen as [outer, channels, inner]. With no axis, all its elements are `inner`. */
typedef struct {
    int64_t outer, channels, inner;
    int64_t group_size; /* 0 for none */
    clq_shape parameters;
} clq_channels;

bool clq_channels_of(const clq_shape *shape, const clq_option *options, clq_channels *channels,
                     clq_status *status);

/* Checks the shapes of a scale and a zero point, which stand side by side in `parameters`. */
bool clq_check_channels(const clq_shape *shape, const clq_tensor *parameters,
                        const clq_option *options, clq_status *status);

/* For operators whose operands are data in the result's shape, a scale and a zero point. */
void clq_narrow_channels(clq_arguments *arguments, clq_window *window);

/* Finishes the launch of a kernel whose parameters end with CHANNELS, MAPS. */
bool clq_plan_channels(clq_plan *plan, clq_launch *launch, const clq_channels *channels,
                       clq_tensor *scale, clq_tensor *zero_point, const clq_tensor *from,
                       const clq_tensor *to);

#endif
