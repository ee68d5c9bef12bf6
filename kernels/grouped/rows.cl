/* Rows of a layer's weight, by index, with the bits that `decode` gives them. It reads the layouts
 * of both products, which are all panels of columns with runs of bytes. */
#define FIELD_BITS 4 /* fields of 8 bits are plain bytes, so one program serves both */
#include "common/formats.h"
#include "common/segments.h"
#include "common/small_floats.h"
#include "common/soft_float.h"
#include "common/vectors.h"

/* `runs` are the log2 of a panel's columns and of a run's bytes, the bits of a field, and what to
 * flip in an integer's field to make it offset binary. */
INLINE uint field_at(__global const uchar *column, int4 runs, uint k) {
    const bool in_nibbles = runs.z == 4;
    const uint byte = in_nibbles ? word_of(k) * 4 + shift_of(k) / 8 : k;
    const uint held = column[((long)(byte >> runs.y) << (runs.x + runs.y)) + byte % (1u << runs.y)];
    return in_nibbles ? held >> shift_of(k) % 8 & FIELD_MASK : held;
}

KERNEL run(INPUT(long, indexes), OUTPUT(STORED(RESULT), result), INPUT(uchar, packed),
           INPUT(float, scales), INPUT(char, zero_points), INPUT(float, offsets),
           INPUT(float, table), PARAMETER(global_scale), long divides, long columns,
           long column_bytes, long group_size, int4 runs, int4 traits, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long asked = TENSOR(indexes)[seg.row];
    const bool exists = asked >= 0 && asked < columns;
    const long column = exists ? asked : 0, panel = column >> runs.x << runs.x;
    __global const uchar *bytes = TENSOR(packed) + panel * column_bytes;
    bytes += (column - panel) << runs.y;
    const float whole = value_at_float(PARAMETER_OF(global_scale), 0);
    const float unit = power_of_two(-traits.z);
    float factor = 0.0f, offset = 0.0f;
    int zero_point = 0;
    long group_end = 0;
    FOR_EACH_STEP (at, seg) {
        float lanes[LANES];
        FOR_EACH_LANE (lane) {
            const uint k = (uint)min(at + lane, seg.end - 1);
            if (k >= group_end) {
                const long group = k / (uint)group_size, place = group * columns + column;
                group_end = (group + 1) * group_size;
                factor = TENSOR(scales)[traits.y ? group / 4 * columns + column : place];
                if (traits.y)
                    factor = small_float_value(as_uint(factor) >> group % 4 * 8 & 0xff, traits.y);
                if (divides || whole != 1.0f)
                    factor = divides ? divide(factor, whole) : whole * factor;
                zero_point = 1 << (runs.z - 1);
                if (zero_points_buffer) zero_point += TENSOR(zero_points)[place];
                if (offsets_buffer) offset = TENSOR(offsets)[place];
            }
            const uint field = field_at(bytes, runs, k);
            const float value = table_buffer ? TENSOR(table)[field]
                                : traits.x   ? small_float_value(field, traits.x)
                                             : (float)(((int)field ^ runs.w) - zero_point) * unit;
            lanes[lane] = offsets_buffer ? value * factor + offset : value * factor;
        }
        const floatv values = exists ? VLOAD(0, lanes) : (floatv)(as_float(QUIET_NAN_BITS));
        STORE_FLOATS(RESULT, TENSOR(result) + seg.row * row_length + at, seg.end - at, values);
    }
}
