/* A max pool on a GPU that it fills, for whole chunks of 16 channels. An item takes one chunk of
 * one pixel of the result. The arguments are those of nn/gpu_windows.cl, with chunks for words. */
#include "arch/nvidia/dependent_launch.h"
#include "common/divisor.h"
#include "nn/codes.h"

#define AT_ONCE 3 /* pixels of a row. Those beyond the window repeat its last */

/* Of each half of each word. The greater of two halves has the greater upper byte. */
INLINE uint4 greater_halves(uint4 a, uint4 b) {
#ifdef ON_HOPPER
    return (uint4)(max_u16x2(a.x, b.x), max_u16x2(a.y, b.y), max_u16x2(a.z, b.z),
                   max_u16x2(a.w, b.w));
#else
    return as_uint4(max(as_ushort8(a), as_ushort8(b)));
#endif
}

KERNEL run(CODES(x), OUTPUT(uchar, result), int4 window, int4 image, int4 chunks, int4 width,
           int4 height, int4 work) {
    const int index = (int)get_global_id(0);
    int batch = min(index, work.x - 1);
    const int chunk = take_remainder(&batch, chunks), column = take_remainder(&batch, width);
    const int2 corner = (int2)(take_remainder(&batch, height), column) * window.hi - image.hi;
    const int2 first = max(corner, (int2)(0)), end = min(corner + window.lo, image.lo);
    __global const uint4 *from =
        (__global const uint4 *)TENSOR(x) + chunk + (long)batch * image.x * image.y * chunks.x;
    griddepcontrol_wait_and_launch();

    const uint flips = x_sign_bit * 0x01010101u;
    uint4 odd = (work.z + x_sign_bit) * 0x01000100u, even = odd;
    for (int row = first.x; row < end.x; row++) {
        for (int left = first.y; left < end.y; left += AT_ONCE) {
            uint4 loaded[AT_ONCE];
            UNROLLED for (int i = 0; i < AT_ONCE; i++)
                loaded[i] = from[(row * image.y + min(left + i, end.y - 1)) * chunks.x] ^ flips;
            UNROLLED for (int i = 0; i < AT_ONCE; i++)
                odd = greater_halves(odd, loaded[i]), even = greater_halves(even, loaded[i] << 8);
        }
    }
    const uint4 below_top = ~((work.w + x_sign_bit) * 0x01000100u);
    odd = ~greater_halves(~odd, below_top), even = ~greater_halves(~even, below_top);
    if (index < work.x)
        ((__global uint4 *)TENSOR(result))[index] =
            ((odd & 0xff00ff00u) | (even >> 8 & 0x00ff00ffu)) ^ flips;
}
