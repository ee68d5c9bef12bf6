/* Codes to the floats that they stand for. With a permutation, rows are not joined or cut. */
#include "quantize/scales.h"
#include "quantize/tiles.h"

/* A device's permutation has not been checked, so no column is taken on trust. */
INLINE void scatter(__global STORED(RESULT) *row, long length, __global const int *columns,
                    long count, VECTOR(STORED(RESULT)) values) {
    STORED(RESULT) lanes[LANES];
    VSTORE(values, 0, lanes);
    FOR_EACH_LANE (lane) {
        if (lane < count) row[clamp((long)columns[lane], 0l, length - 1)] = lanes[lane];
    }
}

KERNEL run(INPUT(uchar, codes), OUTPUT(STORED(RESULT), result), INPUT(uchar, scales),
           INPUT(uchar, shifts), PARAMETER(global_scale), INPUT(int, permutation), long by_row,
           FORMAT, TILES) {
    const format f = FORMAT_WITH(TENSOR(table));
    for (int nth = 0; nth < run_length; nth++) {
        const tile t = TILE_AT(nth, (int)run_length);
        if (!t.seg.exists) return;
        const long index = by_row ? t.seg.row : t.seg.index;
        block b = divided_by(load_scale(TENSOR(scales), index, f.scale_type), f);
        b.factor = factor_of(b.scale, value_at_float(PARAMETER_OF(global_scale), 0), f);
        if (f.rule == FLOAT_OFFSET) b.offset = ((__global const float *)TENSOR(shifts))[index];
        if (f.rule == ZERO_POINT)
            b.zero_point = f.element.low < 0 ? (char)TENSOR(shifts)[index] : TENSOR(shifts)[index];
        FOR_EACH_OWN(at, count, t) {
            const uintv own = CONVERT(uint)(READ(uchar)(TENSOR(codes) + at, count));
            const VECTOR(STORED(RESULT)) values =
                NARROW(RESULT)(scaled(values_of(own, b.zero_point, f.element), b, f));
            const long column = t.seg.end - count;
            if (permutation_buffer) {
                scatter(TENSOR(result) + at - column, row_length, TENSOR(permutation) + column,
                        count, values);
            } else {
                WRITE(STORED(RESULT))(TENSOR(result) + at, count, values);
            }
        }
    }
}
