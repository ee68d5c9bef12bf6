/* Finds the scales and zero points of a row's elements. csrc/ops/channels.c works out the map. */
#pragma once
#include "common/vectors.h"

#define CHANNELS \
    PARAMETER(scale), PARAMETER(zero_point), long channels, long outer_step, long row_group, \
        long row_step, long column_group
#define CHANNELS_OF_ROW(row) \
    row_channels(PARAMETER_OF(scale), PARAMETER_OF(zero_point), \
                 first_channel(row, channels, outer_step, row_group, row_step), column_group)

typedef struct {
    parameter scale, zero_point;
    long first;
    long column_group; /* columns that share a value; 0 for the whole row */
} channel_map;

INLINE long first_channel(long row, long channels, long outer_step, long row_group, long row_step) {
    if (channels == 1) return row * outer_step;
    return row / channels * outer_step + row % channels / row_group * row_step;
}

INLINE channel_map row_channels(parameter scale, parameter zero_point, long first, long group) {
    const channel_map map = {scale, zero_point, first, group};
    return map;
}

#define DEFINE_LOOK_UP(name, member, type) \
    INLINE VECTOR(type) name(channel_map map, long column, long count) { \
        const long group = map.column_group; \
        if (group == 0) return (VECTOR(type))(VALUE_AT(type)(map.member, map.first)); \
        if (group == 1) return VALUES_AT(type)(map.member, map.first + column, count); \
        if (group % LANES == 0) { \
            return (VECTOR(type))(VALUE_AT(type)(map.member, map.first + column / group)); \
        } \
        type lanes[LANES]; \
        FOR_EACH_LANE (lane) { \
            const long index = (column + min((long)lane, count - 1)) / group; \
            lanes[lane] = VALUE_AT(type)(map.member, map.first + index); \
        } \
        return VLOAD(0, lanes); \
    }
DEFINE_LOOK_UP(scales_at, scale, float)
DEFINE_LOOK_UP(zero_points_at, zero_point, STORED(CODE))
