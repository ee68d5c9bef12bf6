/* Vectors of the elements of general/any_type.h. */
#pragma once
#include "common/vectors.h"
#include "general/any_type.h"

/* Where the vector at this place of a segment starts. Part of a vector is slow on a CPU, so there
 * the last one overlaps the one before it. */
#define VECTOR_START(at, seg) (GROUP == 1 ? max(min(at, (seg).end - LANES), (seg).begin) : (at))

/* Up to LANES elements, `step` apart. Lanes beyond `count` repeat the last. */
INLINE longv elements_at(__global const uchar *first, long index, long step, long count,
                         element_type type) {
    if (!step) return (longv)(element_at(first, index, type));
    if (step == 1 && count >= LANES) {
        __global const uchar *at = first + index * type.size;
        if (type.size == 8) return read_long((__global const long *)at, LANES);
        longv bits;
        if (type.size == 1) bits = CONVERT(long)(read_uchar(at, LANES));
        if (type.size == 2) bits = CONVERT(long)(read_ushort((__global const ushort *)at, LANES));
        if (type.size == 4) bits = CONVERT(long)(read_int((__global const int *)at, LANES));
        return WRAPPED(bits, type);
    }
    long lanes[LANES];
    FOR_EACH_LANE (lane)
        lanes[lane] = element_at(first, index + min((long)lane, count - 1) * step, type);
    return VLOAD(0, lanes);
}

INLINE void set_elements(__global uchar *first, long index, long count, element_type type,
                         longv values) {
    if (count >= LANES) {
        __global uchar *at = first + index * type.size;
        if (type.size == 1) write_uchar(at, LANES, CONVERT(uchar)(values));
        if (type.size == 2) write_ushort((__global ushort *)at, LANES, CONVERT(ushort)(values));
        if (type.size == 4) write_int((__global int *)at, LANES, CONVERT(int)(values));
        if (type.size == 8) write_long((__global long *)at, LANES, values);
        return;
    }
    long lanes[LANES];
    VSTORE(values, 0, lanes);
    FOR_EACH_LANE (lane) {
        if (lane < count) set_element(first, index + lane, type, lanes[lane]);
    }
}

INLINE floatv floats_in(longv bits) { return AS(float)(CONVERT(int)(bits)); }
INLINE longv bits_of(floatv floats) { return CONVERT(long)(AS(int)(floats)); }
