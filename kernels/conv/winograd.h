/* What Winograd's transforms share. A segment's row is a tile, or a filter, and a vector is
 * neighbouring channels of it. `transformed` is [places in a tile, rows, channels]. */
#pragma once
#include "common/segments.h"
#include "common/vectors.h"
#include "conv/image.h"

#define MAX_POINTS 8
#define TILING \
    OUTPUT(float, transformed), INPUT(float, matrices), IMAGE, int2 outputs, int2 tiles, \
        long first_tile, long place_size

typedef struct {
    floatv at[MAX_POINTS][MAX_POINTS];
} square;

/* The corner is the tile's first output. */
INLINE receptive_field tile_of(long index, int2 tiles, int2 outputs) {
    const int row = (int)index / tiles.y;
    const receptive_field found = {row / tiles.x,
                                   (int2)(row % tiles.x, (int)index % tiles.y) * outputs};
    return found;
}

/* Applies a matrix down the columns, and transposes. */
INLINE void turn(square *to, const square *from, __global const float *matrix, int2 size,
                 int height) {
    for (int row = 0; row < height; row++) {
        for (int column = 0; column < size.y; column++) {
            floatv sum = 0;
            for (int i = 0; i < size.x; i++) {
                const float factor = matrix[row * MAX_POINTS + i];
                if (factor != 0) sum += factor * from->at[i][column];
            }
            to->at[column][row] = sum;
        }
    }
}

INLINE void transform(square *values, __global const float *matrices, int2 size, int2 new_size) {
    square halfway;
    turn(&halfway, values, matrices, size, new_size.x);
    turn(values, &halfway, matrices + MAX_POINTS * MAX_POINTS, (int2)(size.y, new_size.x),
         new_size.y);
}

#define FOR_EACH_PLACE(place, size) \
    for (int2 place = 0; place.x < (size).x; place.x++) \
        for (place.y = 0; place.y < (size).y; place.y++)
