/* Pools and means on a GPU, for whole words of four channels. An item takes one word of one pixel
 * of the result. If those are too few to fill the device, several items of a group share a window's
 * pixels, so that a global pool is one short launch. */
#include "arch/nvidia/dependent_launch.h"
#include "chain/descriptor.h"
#include "common/divisor.h"
#include "nn/averages.h"
#include "nn/codes.h"

#define AT_ONCE 5 /* loads that an item has under way */

/* Of codes made unsigned, for which 0 changes neither result. */
INLINE uintv merged(uintv a, uintv b, bool sums) { return sums ? a + b : max(a, b); }

/* `size` is the rows and the columns of a window that lie within the image. */
INLINE uintv walk_window(__global const uint *corner, int2 size, int words, int row_words,
                         int share, int shares, uint flips, bool sums) {
    const int rows_on = shares / size.y, columns_on = shares - rows_on * size.y;
    int row = share / size.y, column = share - row * size.y;
    uintv total = 0;
    while (row < size.x) {
        uint loaded[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            loaded[i] = row < size.x ? corner[row * row_words + column * words] : flips;
            row += rows_on, column += columns_on;
            if (column >= size.y) row++, column -= size.y;
        }
        UNROLLED for (int i = 0; i < AT_ONCE; i++)
            total = merged(total, convert_uint4(as_uchar4(loaded[i] ^ flips)), sums);
    }
    return total;
}

/* Pairs are (vertical, horizontal). `window` is the size and the stride, `image` is x's size and
 * the padding before it, and `work` is the count of words, the logarithm of the words that a group
 * takes, and the clamp. */
KERNEL run(CODES(x), OUTPUT(uchar, result), int4 window, int4 image, int4 words, int4 width,
           int4 height, int4 work, int method, int4 fixed, float2 floating) {
    __local uintv totals[GROUP];
    const int self = (int)get_local_id(0), across = 1 << work.y, share = self >> work.y;
    const int index = (int)get_group_id(0) * across + (self & (across - 1));
    int batch = min(index, work.x - 1);
    const int word = take_remainder(&batch, words), column = take_remainder(&batch, width);
    const int2 corner = (int2)(take_remainder(&batch, height), column) * window.hi - image.hi;
    const int2 first = max(corner, (int2)(0)), size = min(corner + window.lo, image.lo) - first;
    __global const uint *from = (__global const uint *)TENSOR(x) + word +
                                (((long)batch * image.x + first.x) * image.y + first.y) * words.x;
    griddepcontrol_wait_and_launch();

    const uint flips = x_sign_bit * 0x01010101u;
    const int shares = GROUP >> work.y, row_words = image.y * words.x;
    uintv total = method == CLQ_MAX_POOL
                      ? walk_window(from, size, words.x, row_words, share, shares, flips, false)
                      : walk_window(from, size, words.x, row_words, share, shares, flips, true);
    for (int distance = GROUP / 2; distance >= across; distance /= 2) {
        if (self >= distance && self < 2 * distance) totals[self] = total;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (self < distance) total = merged(total, totals[self + distance], method != CLQ_MAX_POOL);
    }
    if (share > 0 || index >= work.x) return;

    const int area = size.x * size.y;
    intv codes = AS(int)(total - (uint)(x_sign_bit * (method == CLQ_MAX_POOL ? 1 : area)));
    if (method == CLQ_AVERAGE_POOL) codes = quotient_ties_away(codes, area);
    if (method == CLQ_MEAN) codes = mean_codes(codes, fixed, floating);
    write_codes(TENSOR(result) + (long)index * LANES, LANES, codes, work.z, work.w);
}
