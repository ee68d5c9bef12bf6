/* Each cell of the result finds its own element, or is 0 if it has none. A segment's row is one
 * strip of one matrix. `block` is (lines, run), and `extent` the plain matrix's (lines, depth). */
#include "common/segments.h"
#include "gemm/blocks/layout.h"

KERNEL run(INPUT(STORED(BITS), plain), OUTPUT(STORED(BITS), reshaped), LAYOUT(plain),
           LAYOUT(reshaped), int2 block, long2 extent, long strips, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    const layout from = LAYOUT_OF(plain), to = LAYOUT_OF(reshaped);
    const long matrix = part.row / strips,
               first_line = (part.row - matrix * strips) * to.strip_lines;
    const int group = (int)to.strip_lines / block.x;
    FOR_EACH_STEP (at, part) {
        const long run = at / to.run_step;
        const int cell = (int)(at - run * to.run_step);
        const long line = first_line + cell / (int)to.block_step % group * block.x +
                          cell / (int)to.line_step % block.x;
        const long k = run * block.y + cell / (int)to.depth_step % block.y;
        const long index = matrix * from.matrix_step + line * from.line_step + k * from.depth_step;
        TENSOR(reshaped)
        [part.row * row_length + at] = line < extent.x && k < extent.y ? TENSOR(plain)[index] : 0;
    }
}
