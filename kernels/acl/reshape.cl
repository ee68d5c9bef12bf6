/* Each cell of the result finds its own element, or is 0 if it has none. A segment's row is one
 * panel of one matrix. `block` is (lines, run), and `extent` the plain matrix's (lines, depth). */
#include "common/segments.h"
#include "gemm/blocks/layout.h"

KERNEL run(INPUT(STORED(BITS), plain), OUTPUT(STORED(BITS), reshaped), LAYOUT(plain),
           LAYOUT(reshaped), int2 block, long2 extent, long panels, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const layout from = LAYOUT_OF(plain), to = LAYOUT_OF(reshaped);
    const long matrix = seg.row / panels, first_line = (seg.row - matrix * panels) * to.panel_lines;
    const int group = (int)to.panel_lines / block.x;
    FOR_EACH_STEP (at, seg) {
        const long run = at / to.run_step;
        const int cell = (int)(at - run * to.run_step);
        const long line = first_line + cell / (int)to.block_step % group * block.x +
                          cell / (int)to.line_step % block.x;
        const long k = run * block.y + cell / (int)to.depth_step % block.y;
        const long index = matrix * from.matrix_step + line * from.line_step + k * from.depth_step;
        TENSOR(reshaped)
        [seg.row * row_length + at] = line < extent.x && k < extent.y ? TENSOR(plain)[index] : 0;
    }
}
