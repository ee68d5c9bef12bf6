#include "epilogue/lookup.h"
#include "nn/codes.h"

KERNEL run(CODES(x), INPUT(uchar, table), OUTPUT(uchar, result), SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (index, seg) {
        const long count = seg.end - index;
        write_uchar(TENSOR(result) + index, count,
                    looked_up(TENSOR(table), read_uchar(TENSOR(x) + index, count), x_sign_bit));
    }
}
