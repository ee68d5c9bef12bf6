#include "ops/quantize/channels.h"

#include <inttypes.h>

#include "plan/copy.h"
#include "plan/streams.h"

enum { SHORTEST_ROW = 32 };

bool clq_channels_of(const clq_shape *shape, const clq_option *options, clq_channels *channels,
                     clq_status *status) {
    const clq_option *group_size = &options[CLQ_GROUP_SIZE];
    *channels = (clq_channels){.outer = 1, .channels = 1, .inner = clq_shape_count(shape)};
    if (!options[CLQ_AXIS].given) {
        return !group_size->given ||
               clq_fail(status, CLQ_VALUE_ERROR, "group_size needs the axis that groups lie along");
    }
    const int64_t given = options[CLQ_AXIS].integer;
    if (given < -shape->ndim || given >= shape->ndim) {
        return clq_fail(status, CLQ_VALUE_ERROR, "axis %" PRId64 " is out of range for shape %s",
                        given, clq_shape_text(shape).text);
    }
    const int axis = (int)(given < 0 ? given + shape->ndim : given);
    channels->outer = clq_shape_product(shape, 0, axis);
    channels->channels = shape->size[axis];
    channels->inner = clq_shape_product(shape, axis + 1, shape->ndim);
    channels->parameters = (clq_shape){1, {channels->channels}};
    if (!group_size->given) return true;
    if (group_size->integer < 1) {
        return clq_fail(status, CLQ_VALUE_ERROR, "group_size must be 1 or more, not %" PRId64,
                        group_size->integer);
    }
    channels->group_size = clq_min(group_size->integer, clq_max(channels->channels, 1));
    channels->parameters = *shape;
    channels->parameters.size[axis] = clq_divide_up(channels->channels, channels->group_size);
    return true;
}

bool clq_check_channels(const clq_shape *shape, const clq_tensor *parameters,
                        const clq_option *options, clq_status *status) {
    static const char *const names[] = {"scale", "zero_point"};
    clq_channels channels;
    if (!clq_channels_of(shape, options, &channels, status)) return false;
    for (int i = 0; i < CLQ_COUNT(names); i++) {
        const clq_shape *given = &parameters[i].shape;
        const bool scalar = given->ndim <= 1 && clq_shape_count(given) == 1;
        if (scalar || clq_shape_equal(given, &channels.parameters)) continue;
        if (!options[CLQ_AXIS].given) {
            return clq_fail(status, CLQ_VALUE_ERROR,
                            "%s has shape %s, so it needs axis, the one that it varies along",
                            names[i], clq_shape_text(given).text);
        }
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "%s must be a scalar or one per %s along axis %" PRId64
                        ", with shape %s, but has shape %s",
                        names[i], channels.group_size ? "group" : "index",
                        options[CLQ_AXIS].integer, clq_shape_text(&channels.parameters).text,
                        clq_shape_text(given).text);
    }
    return true;
}

void clq_narrow_channels(clq_arguments *arguments, clq_window *window) {
    const clq_option *options = arguments->options;
    const int axis = (int)options[CLQ_AXIS].integer;
    const int64_t group = clq_min(options[CLQ_GROUP_SIZE].integer, CLQ_TOO_LARGE);
    if (group) clq_window_align(window, axis, group);
    clq_narrow(&arguments->operands[0], 0, window, 0);
    for (clq_tensor *values = arguments->operands + 1; values < arguments->operands + 3; values++) {
        if (clq_count(values) == 1) continue;
        if (!group)
            clq_cut(values, 0, clq_window_start(window, axis), clq_window_stop(window, axis));
        for (int each = 0; group && each < values->shape.ndim; each++) {
            const int64_t step = each == axis || each == axis + values->shape.ndim ? group : 1;
            clq_cut(values, each, window->start[each] / step,
                    clq_divide_up(window->stop[each], step));
        }
    }
}

/* The fields of `channel_map` in kernels/quantize/channels.h, and the length of its rows. */
typedef struct {
    int64_t length;
    int64_t channels, outer_step, row_group, row_step, column_group;
} channel_map;

static channel_map map_of(const clq_channels *layout) {
    const int64_t group = layout->group_size;
    const int64_t groups = group ? clq_divide_up(layout->channels, group) : 0;
    /* Whole groups along the last axis are rows with one scale each. */
    if (layout->inner == 1 && group >= SHORTEST_ROW && layout->channels % group == 0)
        return (channel_map){group, 1, 1, 1, 0, 0};
    if (layout->inner == 1) {
        return (channel_map){layout->channels, 1, groups, 1, 0, group ? group : 1};
    }
    if (!group) return (channel_map){layout->inner, layout->channels, 0, 1, 1, 0};
    return (channel_map){layout->inner, layout->channels, groups * layout->inner,
                         group,         layout->inner,    1};
}

bool clq_plan_channels(clq_plan *plan, clq_launch *launch, const clq_channels *channels,
                       clq_tensor *scale, clq_tensor *zero_point, const clq_tensor *from,
                       const clq_tensor *to) {
    if (!clq_plan_parameter(plan, scale, &channels->parameters) ||
        !clq_plan_parameter(plan, zero_point, &channels->parameters)) {
        return false;
    }
    const channel_map map = map_of(channels);
    const bool rows_alike = channels->inner == 1 && !channels->group_size;
    const int64_t joined = rows_alike ? clq_rows_to_join(plan, from, map.length) : 1;
    if (!clq_plan_repeated(plan, scale, joined) || !clq_plan_repeated(plan, zero_point, joined))
        return false;
    clq_pass_parameter(launch, scale, 0);
    clq_pass_parameter(launch, zero_point, 0);
    clq_pass_long(launch, map.channels);
    clq_pass_long(launch, map.outer_step);
    clq_pass_long(launch, map.row_group);
    clq_pass_long(launch, map.row_step);
    clq_pass_long(launch, map.column_group);
    if (map.column_group <= 1)
        clq_define_known(plan, launch, "COLUMN_GROUP", (int)map.column_group);
    return (rows_alike ? clq_plan_map_by_columns : clq_plan_map)(plan, launch, from, to,
                                                                 joined * map.length);
}
