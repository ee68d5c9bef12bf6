/* Finds the scales and zero points of a row's elements. csrc/ops/quantize/channels.c works out the
 * map. */
#pragma once
#include "common/vectors.h"

#define CHANNELS \
    PARAMETER(scale), PARAMETER(zero_point), long channels, long outer_step, long row_group, \
        long row_step, long column_group
#ifndef COLUMN_GROUP
#define COLUMN_GROUP column_group
#endif
#define CHANNELS_OF_ROW(row) \
    row_channels(PARAMETER_OF(scale), PARAMETER_OF(zero_point), \
                 first_channel(row, channels, outer_step, row_group, row_step), COLUMN_GROUP)

typedef struct {
    parameter scale, zero_point;
    long first;
    long column_group; /* columns that share a value; 0 for the whole row */
} channel_map;

INLINE long first_channel(long row, long channels, long outer_step, long row_group, long row_step) {
    if (channels == 1) return row * outer_step;
    const long outer = row < channels ? 0 : row / channels, channel = row - outer * channels;
    return outer * outer_step + (row_group == 1 ? channel : channel / row_group) * row_step;
}

INLINE channel_map row_channels(parameter scale, parameter zero_point, long first, long group) {
    const channel_map map = {scale, zero_point, first, group};
    return map;
}

/* For a row that has one of each. */
INLINE float row_scale(channel_map map) { return value_at_float(map.scale, map.first); }
INLINE int row_zero_point(channel_map map) {
    return VALUE_AT(STORED(CODE))(map.zero_point, map.first);
}

/* Groups are mostly powers of two, which need no division. */
INLINE long group_of(long column, long group) {
    const long shift = 63 - clz(group);
    return group == 1l << shift ? column >> shift : column / group;
}

#define DEFINE_LOOK_UP(name, member, type) \
    INLINE VECTOR(type) name(channel_map map, long column, long count) { \
        const long group = map.column_group; \
        if (group == 0) return (VECTOR(type))(VALUE_AT(type)(map.member, map.first)); \
        if (group == 1) return VALUES_AT(type)(map.member, map.first + column, count); \
        const long own = group_of(column, group); \
        if (column + min(count, (long)LANES) <= (own + 1) * group) \
            return (VECTOR(type))(VALUE_AT(type)(map.member, map.first + own)); \
        type lanes[LANES]; \
        long index = map.first + own, left = (own + 1) * group - column; \
        FOR_EACH_LANE (lane) { \
            lanes[lane] = lane < count ? VALUE_AT(type)(map.member, index) : (type)1; \
            index += left == 1; \
            left = left == 1 ? group : left - 1; \
        } \
        return VLOAD(0, lanes); \
    }
DEFINE_LOOK_UP(scales_at, scale, float)
DEFINE_LOOK_UP(zero_points_at, zero_point, STORED(CODE))
