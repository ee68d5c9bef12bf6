/* A row is one pixel of the result, and a vector runs along its channels. */
#include "chain/descriptor.h"
#include "nn/averages.h"
#include "nn/codes.h"

/* Each pair is (vertical, horizontal). Padding takes no part, and no window is all padding.
 *
 * `fixed` and `floating` are as in mean_codes. For CLQ_FLOAT_AVERAGE they are instead the count to
 * divide by (0 for the pixels within the image), nothing, and x's and the result's zero points and
 * scales. */
KERNEL run(CODES(x), OUTPUT(CODE_BITS, result), long2 image, long2 pooled, long2 size, long2 stride,
           long2 padding, long2 limits, int method, int4 fixed, float2 floating, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long line = seg.row / pooled.y, batch = line / pooled.x;
    const long2 corner =
        (long2)(line - batch * pooled.x, seg.row - line * pooled.y) * stride - padding;
    const long top = max(corner.x, 0L), bottom = min(corner.x + size.x, image.x);
    const long left = max(corner.y, 0L), right = min(corner.y + size.y, image.y);
    FOR_EACH_STEP (channel, seg) {
        const long count = seg.end - channel;
        intv sums = 0, greatest = INT_MIN;
        floatv total = 0.0f;
        for (long row = top; row < bottom; row++) {
            for (long column = left; column < right; column++) {
                const long pixel = (batch * image.x + row) * image.y + column;
                const intv codes =
                    read_codes(TENSOR(x) + pixel * row_length + channel, count, x_sign_bit);
                sums = AS(int)(AS(uint)(sums) + AS(uint)(codes)); /* a maximum's may wrap */
                greatest = max(greatest, codes);
                if (method == CLQ_FLOAT_AVERAGE)
                    total += CONVERT(float)(codes - fixed.z) * floating.x;
            }
        }
        const int area = (int)((bottom - top) * (right - left));
        intv codes = greatest;
        if (method == CLQ_AVERAGE_POOL) codes = quotient_ties_away(sums, area);
        if (method == CLQ_MEAN) codes = mean_codes(sums, fixed, floating);
        if (method == CLQ_FLOAT_AVERAGE)
            codes = float_average_codes(total, fixed.x ? fixed.x : area, floating.y, fixed.w);
        write_codes(TENSOR(result) + seg.row * row_length + channel, count, codes, (int)limits.x,
                    (int)limits.y);
    }
}
