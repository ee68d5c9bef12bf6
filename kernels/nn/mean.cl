/* From sums of codes to the codes of their means. */
#include "nn/averages.h"
#include "nn/codes.h"

KERNEL run(INPUT(int, sums), OUTPUT(uchar, result), int sign_bit, int4 fixed, float2 floating,
           SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (index, seg) {
        const long count = seg.end - index;
        const intv codes = mean_codes(read_int(TENSOR(sums) + index, count), fixed, floating);
        write_codes(TENSOR(result) + index, count, codes, -sign_bit, 255 - sign_bit);
    }
}
