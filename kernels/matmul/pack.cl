/* An item reads 16 columns by 16 values of k as the source has them, and writes 16 vectors. */
#include "matmul/packed_layout.h"

#undef LANES
#define LANES 16
#include "common/vectors.h"

KERNEL run(OUTPUT(uchar, packed), INPUT(uchar, b), PACKED_SIZES, long depth, long block_rows,
           SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    const long batch = seg.row / block_rows, first_line = seg.row % block_rows * 16;
    const long lines = TRANSPOSED ? columns : depth, line_length = TRANSPOSED ? depth : columns;
    __global const uchar *matrix = TENSOR(b) + batch * lines * line_length;

    for (long block = seg.begin + seg.member; block < seg.end; block += seg.team) {
        uchar codes[16][16];
        UNROLLED for (int i = 0; i < 16; i++) {
            const long line = first_line + i, count = line < lines ? line_length - block * 16 : 0;
            vstore16(read_uchar(matrix + line * line_length + block * 16, count), 0, codes[i]);
        }
        const long first_column = TRANSPOSED ? first_line : block * 16;
        const long first_k = TRANSPOSED ? block * 16 : first_line;
        UNROLLED for (int i = 0; i < 16; i++) {
            const int column = i % RUN * (16 / RUN), k = i / RUN * RUN;
            if (first_column + column >= padded_columns) continue;
            uchar ordered[16];
            UNROLLED for (int j = 0; j < 16; j++) {
                ordered[j] = TRANSPOSED ? codes[column + j / RUN][k + j % RUN]
                                        : codes[k + j % RUN][column + j / RUN];
            }
            const long index = PACKED_INDEX(batch, first_column + column, first_k + k);
            *(__global uchar16 *)(TENSOR(packed) + index) = vload16(0, ordered);
        }
    }
}
