/* Gives each line of an operand a float32 scale for each run of k, as [runs, lines]. */
#include "common/soft_float.h"
#include "gemm/factor.h"

KERNEL run(FACTOR, INPUT(float, global_scale), int2 form, OUTPUT(float, expanded), SEGMENTS) {
    const int divides = form.x, interval = form.y;
    const segment seg = THIS_SEGMENT;
    FOR_EACH_STEP (at, seg) {
        factor line = THIS_FACTOR;
        select_line(&line, (int)at);
        float scale = scale_at(&line, (int)seg.row * interval);
        if (global_scale_buffer) {
            const float whole = *TENSOR(global_scale);
            scale = divides ? divide(scale, whole) : scale * whole;
        }
        TENSOR(expanded)[seg.row * row_length + at] = scale;
    }
}
