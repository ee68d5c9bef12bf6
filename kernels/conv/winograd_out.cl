/* Transforms a tile's sums back, and finishes those of its outputs that exist. */
#include "conv/winograd.h"
#include "epilogue/float_epilogue.h"

KERNEL run(TILING, EPILOGUE, SEGMENTS) {
    const epilogue stage = THIS_EPILOGUE;
    const segment seg = THIS_SEGMENT;
    const geometry shape = THIS_IMAGE;
    const int2 points = outputs + shape.taps - 1;
    const receptive_field own = tile_of(first_tile + seg.row, tiles, outputs);
    const int2 existing = min(outputs, shape.outputs - own.corner);
    const row_terms row = load_row_terms(&stage, 0, 0);
    FOR_EACH_STEP (filter, seg) {
        const long count = seg.end - filter;
        square values;
        FOR_EACH_PLACE(place, points) {
            values.at[place.x][place.y] =
                read_float(TENSOR(transformed) + (place.x * points.y + place.y) * place_size +
                               seg.row * row_length + filter,
                           count);
        }
        transform(&values, TENSOR(matrices), points, outputs);
        const column_terms columns = load_column_terms(&stage, 0, filter, 0, count);
        FOR_EACH_PLACE(place, existing) {
            finish(&stage, &row, &columns, AS(int)(values.at[place.x][place.y]),
                   pixel_index(own.image, own.corner + place, shape.outputs) * row_length + filter,
                   count);
        }
    }
}
