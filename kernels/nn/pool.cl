/* A row is one pixel of the result, and a vector runs along its channels. */
#include "nn/averages.h"
#include "nn/codes.h"

/* Each pair is (vertical, horizontal). Padding takes no part, and no window is all padding. */
KERNEL run(CODES(x), OUTPUT(uchar, result), long2 image, long2 pooled, long2 size, long2 stride,
           long2 padding, long2 limits, long averages, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long line = seg.row / pooled.y, batch = line / pooled.x;
    const long2 corner =
        (long2)(line - batch * pooled.x, seg.row - line * pooled.y) * stride - padding;
    const long top = max(corner.x, 0L), bottom = min(corner.x + size.x, image.x);
    const long left = max(corner.y, 0L), right = min(corner.y + size.y, image.y);
    FOR_EACH_STEP (channel, seg) {
        const long count = seg.end - channel;
        intv sums = 0, greatest = INT_MIN;
        for (long row = top; row < bottom; row++) {
            for (long column = left; column < right; column++) {
                const long pixel = (batch * image.x + row) * image.y + column;
                const intv codes =
                    read_codes(TENSOR(x) + pixel * row_length + channel, count, x_sign_bit);
                sums += codes;
                greatest = max(greatest, codes);
            }
        }
        const int area = (int)((bottom - top) * (right - left));
        write_codes(TENSOR(result) + seg.row * row_length + channel, count,
                    averages ? quotient_ties_away(sums, area) : greatest, (int)limits.x,
                    (int)limits.y);
    }
}
