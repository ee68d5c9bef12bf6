/* An item takes a run of blocks, and works on each in the result, where it stays in the cache. */
#include "quantize/hadamard.h"

INLINE float16 unit_at(__global const float *at) { return vload16(0, at); }

/* The stages that pair whole units, two at a time while two are left. */
INLINE void pair_units(__global float *block, int size) {
    int step = UNIT;
    for (; 4 * step <= size; step *= 4) {
        NOT_UNROLLED for (int i = 0; i < size / 4; i += UNIT) {
            __global float *at = block + i + 3 * (i & -step);
            const float16 a = unit_at(at), b = unit_at(at + step);
            const float16 c = unit_at(at + 2 * step), d = unit_at(at + 3 * step);
            write_float(at, UNIT, (a + b) + (c + d));
            write_float(at + step, UNIT, (a - b) + (c - d));
            write_float(at + 2 * step, UNIT, (a + b) - (c + d));
            write_float(at + 3 * step, UNIT, (a - b) - (c - d));
        }
    }
    if (step >= size) return;
    NOT_UNROLLED for (__global float *at = block; at < block + step; at += UNIT) {
        const float16 a = unit_at(at), b = unit_at(at + step);
        write_float(at, UNIT, a + b);
        write_float(at + step, UNIT, a - b);
    }
}

KERNEL run(ROTATION, long run_length) {
    const int size = 1 << size_log2;
    __global const float *factors = divisors_buffer ? TENSOR(divisors) : 0;
    const long end = min(((long)get_group_id(0) + 1) * run_length, blocks);
    for (long block = (long)get_group_id(0) * run_length; block < end; block++) {
        const block_place place = place_of_block(block, width, size_log2, inverse);
        __global const STORED(FLOAT) *given = TENSOR(x) + place.row_start;
        __global float *row = TENSOR(result) + place.row_start;
        NOT_UNROLLED for (int i = 0; i < place.left_over; i += UNIT) {
            const long at = place.spare + i, count = place.left_over - i;
            write_float(row + at, count, load_smoothed(given, factors, at, count));
        }
        NOT_UNROLLED for (int turn = 0; turn < (place.left_over ? 2 : 1); turn++) {
            const long start = turn ? place.second : place.first;
            __global float *own = row + start;
            NOT_UNROLLED for (int i = 0; i < size; i += UNIT) {
                float16 unit = turn ? read_float(own + i, size)
                                    : load_smoothed(given, factors, start + i, size);
                if (!inverse) unit = with_signs(unit, signs_of_unit(i));
                write_float(own + i, size, butterflies(unit * factor, size_log2));
            }
            pair_units(own, size);
            NOT_UNROLLED for (int i = 0; inverse && i < size; i += UNIT)
                write_float(own + i, size, with_signs(read_float(own + i, size), signs_of_unit(i)));
        }
    }
}
