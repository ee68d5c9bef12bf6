/* From x's codes to a product's operand of type VALUE, which holds them exactly. The codes' rows
 * have `width` values, and zeros fill the rest of the operand's. */
#include "arch/nvidia/dependent_launch.h"
#include "common/segments.h"
#include "common/small_floats.h"
#include "common/vectors.h"

__constant int LANE_NUMBERS[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

INLINE VECTOR(char) narrow_dtype_int8(floatv values) { return CONVERT(char)(values); }

/* `element` is a small float's traits or 0, and an integer's middle. */
KERNEL run(INPUT(uchar, codes), OUTPUT(STORED(VALUE), values), int2 element, long width, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    griddepcontrol_wait_and_launch();
    FOR_EACH_STEP (at, seg) {
        const VECTOR(uchar) bytes = read_uchar(TENSOR(codes) + seg.row * width + at, width - at);
        const floatv own = element.x ? small_float_values(CONVERT(uint)(bytes), element.x)
                                     : CONVERT(float)(AS(char)(bytes - (uchar)element.y));
        STORE_FLOATS(VALUE, TENSOR(values) + seg.row * row_length + at, seg.end - at,
                     VLOAD(0, LANE_NUMBERS) < (int)(width - at) ? own : (floatv)(0.0f));
    }
}
