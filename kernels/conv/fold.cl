/* Makes each block of FOLD_DOWN by FOLD_ACROSS pixels one pixel of 16 bytes, so that a first layer
 * with that stride becomes one with none. The bytes that are left over, and those of pixels beyond
 * the image, are the padding. x has any strides. */
#include "arch/nvidia/dependent_launch.h"
#include "common/divisor.h"
#include "conv/image.h"

/* `image` is x's size and the padding before it, and `steps` are its rows', columns' and channels'.
 */
KERNEL run(INPUT(uchar, x), OUTPUT(uchar, folded), PARAMETER(padding), int4 image, long image_step,
           int4 steps, int4 width, int4 height, int count) {
    const int index = (int)get_global_id(0);
    int batch = min(index, count - 1);
    const int column = take_remainder(&batch, width), row = take_remainder(&batch, height);
    const int2 corner = (int2)(row * FOLD_DOWN, column * FOLD_ACROSS) - image.hi;
    __global const uchar *from = TENSOR(x) + batch * image_step;
    griddepcontrol_wait_and_launch();

    const uint padding = value_at_uchar(PARAMETER_OF(padding), 0);
    uint words[4] = {0, 0, 0, 0};
    UNROLLED for (int i = 0; i < 16; i++) {
        const int pixel = i / CHANNELS;
        const int2 at = corner + (int2)(pixel / FOLD_ACROSS, pixel % FOLD_ACROSS);
        uint code = padding;
        if (pixel < FOLD_DOWN * FOLD_ACROSS && is_within(at, image.lo))
            code = from[at.x * steps.x + at.y * steps.y + i % CHANNELS * steps.z];
        words[i / 4] |= code << i % 4 * 8;
    }
    if (index < count) ((__global uint4 *)TENSOR(folded))[index] = vload4(0, words);
}
