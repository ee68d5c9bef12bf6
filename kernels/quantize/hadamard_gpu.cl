/* A group takes a tile of 256 units, which is one block or several, through local memory. An item
 * does four stages in registers: on 16 neighbours, then on values 16 apart, then 256 apart. */
#include "quantize/hadamard.h"

#define UNITS 256
#define PADDED(index) ((index) + ((index) >> 4)) /* so that a warp meets all banks */

INLINE void scatter(__local float *tile, int first, int step, float16 values) {
    float lanes[UNIT];
    vstore16(values, 0, lanes);
    UNROLLED for (int i = 0; i < UNIT; i++)
        tile[PADDED(first + i * step)] = lanes[i];
}

INLINE void pair_at_distance(__local float *tile, int step, int stages) {
    for (int unit = (int)get_local_id(0); unit < UNITS; unit += GROUP) {
        const int first = unit + (UNIT - 1) * (unit & -step);
        float lanes[UNIT];
        UNROLLED for (int i = 0; i < UNIT; i++)
            lanes[i] = tile[PADDED(first + i * step)];
        scatter(tile, first, step, butterflies(vload16(0, lanes), stages));
    }
}

#define UNIT_OF(four) (float16)(four(0), four(4), four(8), four(12))
#define FROM_X(i) load_smoothed(given, factors, at + i, size - i)
#define FROM_RESULT(i) read_float(row + at + i, size - i)

KERNEL run(ROTATION) {
    __local float tile[PADDED(UNITS * UNIT)];
    __local long targets[UNITS]; /* where each unit lies in the result, or -1 */
    const int self = (int)get_local_id(0), size = 1 << size_log2;
    const int units_log2 = max(size_log2 - 4, 0), in_block = (UNIT << units_log2) - 1;
    __global const float *factors = divisors_buffer ? TENSOR(divisors) : 0;
    const int turns = width & (size - 1) ? 2 : 1;
    for (int turn = 0; turn < turns; turn++) {
        for (int unit = self; unit < UNITS; unit += GROUP) {
            const long block = ((long)get_group_id(0) * UNITS + unit) >> units_log2;
            const block_place place = place_of_block(block, width, size_log2, inverse);
            const bool takes_part = block < blocks && (turn == 0 || place.left_over);
            const int offset = unit * UNIT & in_block;
            const long at = (turn ? place.second : place.first) + offset;
            float16 values = 0.0f;
            if (takes_part) {
                __global const STORED(FLOAT) *given = TENSOR(x) + place.row_start;
                __global float *row = TENSOR(result) + place.row_start;
                const int spare_end = turn ? 0 : min(offset + UNIT, place.left_over);
                NOT_UNROLLED for (int i = offset; i < spare_end; i += 4) {
                    const long spare = place.spare + i, count = spare_end - i;
                    write_float(row + spare, count, load_smoothed(given, factors, spare, count));
                }
                if (turn) {
                    values = UNIT_OF(FROM_RESULT);
                } else {
                    values = UNIT_OF(FROM_X);
                }
            }
            if (!inverse) values = with_signs(values, signs_of_unit(offset));
            scatter(tile, unit * UNIT, 1, butterflies(values * factor, size_log2));
            targets[unit] = takes_part ? place.row_start + at : -1;
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
        if (size_log2 > 4) pair_at_distance(tile, 16, size_log2 - 4);
        barrier(CLK_LOCAL_MEM_FENCE);
        if (size_log2 > 8) pair_at_distance(tile, 256, size_log2 - 8);
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 4 * self; i < UNITS * UNIT; i += 4 * GROUP) {
            const long target = targets[i / UNIT];
            __local const float *from = tile + PADDED(i);
            uint4 bits = as_uint4((float4)(from[0], from[1], from[2], from[3]));
            if (inverse) bits ^= signs_of_four(i & in_block);
            if (target >= 0)
                write_float(TENSOR(result) + target + i % UNIT, size - i % UNIT, as_float4(bits));
        }
        barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    }
}
