#include "common/reduction.h"
#include "reduce/range.h"

KERNEL run(INPUT(STORED(FLOAT), x), OUTPUT(uint2, partials), COLUMN_REDUCTION, SEGMENTS) {
    const segment seg = THIS_SEGMENT;
    ranges running[VECTORS];
    FOR_EACH_VECTOR (vector, at, seg) running[vector] = empty_ranges();
    FOR_EACH_MATRIX_ROW (row, seg) {
        FOR_EACH_VECTOR (vector, at, seg) {
            widen_ranges(&running[vector],
                         LOAD_FLOATS(FLOAT, TENSOR(x) + row * row_length + at, seg.end - at));
        }
    }
    FOR_EACH_VECTOR (vector, at, seg) {
        uint below[LANES], above[LANES];
        VSTORE(running[vector].below & ~SIGN_BIT, 0, below);
        VSTORE(AS(uint)(running[vector].above), 0, above);
        __global uint2 *partials = TENSOR(partials) + seg.row * row_length + at;
        FOR_EACH_LANE (lane) {
            if (at + lane < seg.end) partials[lane] = (uint2)(below[lane], above[lane]);
        }
    }
}
