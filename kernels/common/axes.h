/* The kernel's side of clq_plan_axis_table. */
#pragma once
#include "common/types.h"

/* The table holds a size and two strides for each axis. Gives both offsets of the `index`th place.
 */
INLINE long2 outer_offsets(__global const long *table, long axes, long index) {
    long2 offsets = 0;
    for (long axis = axes - 1; axis > 0; axis--) {
        __global const long *entry = table + 3 * axis;
        offsets += index % entry[0] * (long2)(entry[1], entry[2]);
        index /= entry[0];
    }
    return axes ? offsets + index * (long2)(table[1], table[2]) : offsets;
}
