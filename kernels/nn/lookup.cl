#include "nn/codes.h"

KERNEL run(CODES(x), INPUT(uchar, table), OUTPUT(uchar, result), SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (index, seg) {
        const long count = seg.end - index;
        uchar lanes[LANES];
        VSTORE(read_uchar(TENSOR(x) + index, count), 0, lanes);
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            lanes[lane] = TENSOR(table)[lanes[lane] ^ x_sign_bit];
        }
        write_uchar(TENSOR(result) + index, count, VLOAD(0, lanes));
    }
}
