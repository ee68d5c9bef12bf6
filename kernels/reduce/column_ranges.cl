#include "common/reduction.h"
#include "reduce/range.h"

KERNEL run(INPUT(STORED(FLOAT), x), OUTPUT(uint2, partials), COLUMN_REDUCTION, SEGMENTS) {
    const segment part = THIS_SEGMENT;
    ranges running[VECTORS];
    FOR_EACH_VECTOR (vector, at, part) running[vector] = empty_ranges();
    FOR_EACH_MATRIX_ROW (row, part) {
        FOR_EACH_VECTOR (vector, at, part) {
            widen_ranges(&running[vector],
                         LOAD_FLOATS(FLOAT, TENSOR(x) + row * row_length + at, part.end - at));
        }
    }
    FOR_EACH_VECTOR (vector, at, part) {
        uint below[LANES], above[LANES];
        VSTORE(running[vector].below & ~SIGN_BIT, 0, below);
        VSTORE(AS(uint)(running[vector].above), 0, above);
        __global uint2 *partials = TENSOR(partials) + part.row * row_length + at;
        FOR_EACH_LANE (lane) {
            if (at + lane < part.end) partials[lane] = (uint2)(below[lane], above[lane]);
        }
    }
}
