/* A table whose codes or entries have more than 8 bits. `sizes` are theirs, in bytes. */
#include "arch/nvidia/dependent_launch.h"
#include "common/segments.h"

#define MOVE_ENTRY(type) \
    ((__global type *)TENSOR(result))[at] = ((__global const type *)TENSOR(table))[place]

KERNEL run(INPUT(uchar, x), INPUT(uchar, table), OUTPUT(uchar, result), int2 sizes, int sign_bit,
           SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    griddepcontrol_wait_and_launch();
    FOR_EACH_STEP (at, seg) {
        const int place =
            (sizes.x == 1 ? TENSOR(x)[at] : ((__global const ushort *)TENSOR(x))[at]) ^ sign_bit;
        if (sizes.y == 1) MOVE_ENTRY(uchar);
        if (sizes.y == 2) MOVE_ENTRY(ushort);
        if (sizes.y == 4) MOVE_ENTRY(uint);
    }
}
