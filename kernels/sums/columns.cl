#include "common/reduction.h"
#include "common/vectors.h"

KERNEL run(INPUT(STORED(CODE), b), OUTPUT(int, partials), COLUMN_REDUCTION, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    intv sums[VECTORS];
    FOR_EACH_VECTOR (vector, at, part) sums[vector] = 0;
    FOR_EACH_MATRIX_ROW (row, part) {
        FOR_EACH_VECTOR (vector, at, part) {
            sums[vector] += LOAD_CODES(CODE, TENSOR(b) + row * row_length + at, part.end - at);
        }
    }
    FOR_EACH_VECTOR (vector, at, part) {
        write_int(TENSOR(partials) + part.row * row_length + at, part.end - at, sums[vector]);
    }
}
