#include "arch/nvidia/dependent_launch.h"
#include "epilogue/lookup.h"
#include "nn/codes.h"

KERNEL run(CODES(x), INPUT(uchar, table), OUTPUT(uchar, result), SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    griddepcontrol_wait_and_launch();
#ifdef IN_LINES
    for (long index = seg.begin; index < seg.end; index += LINE) {
        const line codes =
            read_up_to(TENSOR(x) + index, seg.end - index) ^ line_of_byte(x_sign_bit);
        write_up_to(TENSOR(result) + index, seg.end - index, looked_up_line(TENSOR(table), codes));
    }
#else
    FOR_EACH_STEP (index, seg) {
        const long count = seg.end - index;
        write_uchar(TENSOR(result) + index, count,
                    looked_up(TENSOR(table), read_uchar(TENSOR(x) + index, count), x_sign_bit));
    }
#endif
}
