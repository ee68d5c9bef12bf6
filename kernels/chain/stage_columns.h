/* The constants of a layer's stage, and their preparation. */
#pragma once
#include "chain/layer.h"
#include "epilogue/cpu_stage.h"

/* Of 16 lanes. Sums start from the bias. */
typedef struct {
    int16 bias;
    quarter_scales scale;
} stage_columns;

typedef __global const stage_columns *columns_row;

/* A multiplier and a shift, or the bits of a float32 scale and 0. */
INLINE int2 scale_of_column(layer_row layer, const sources *from, int column) {
    if (layer->stage.scale_form == CLQ_MULTIPLIERS)
        return (int2)(value_at_int(from->multiplier, column), value_at_int(from->shift, column));
    if (layer->stage.rounding >= HALF_EVEN) return (int2)(value_at_int(from->scale, column), 0);
    return split_scale(layer->stage.scale_form == CLQ_FLOAT64_SCALES
                           ? BINARY_AT(dtype_float64, from->scale, column)
                           : BINARY_AT(dtype_float32, from->scale, column));
}

/* `columns` and `added` have 16 lanes each. A column beyond the last counts as the last. */
static __attribute__((noinline)) void prepare_stage_columns(layer_row layer, const sources *from,
                                                            __global stage_columns *to,
                                                            const int *columns, const int *added) {
    int biases[16], factors[16], shifts[16];
    NOT_UNROLLED for (int lane = 0; lane < 16; lane++) {
        const int column = min(columns[lane], layer->result.channels - 1);
        const int2 scale = scale_of_column(layer, from, column);
        biases[lane] = as_int((uint)value_at_int(from->bias, column) + (uint)added[lane]);
        factors[lane] = scale.x;
        shifts[lane] = scale.x ? clamp(scale.y, -31, 30) : -1; /* negative ones are faster */
    }
    quarter_scales scale = {vload16(0, factors), vload16(0, shifts)};
    if (layer->stage.scale_form == CLQ_MULTIPLIERS && layer->stage.rounding >= HALF_EVEN)
        scale.factor = as_int16(float_scale_of(scale.factor, scale.shift));
    to->bias = vload16(0, biases);
    to->scale = scale;
}

/* For one part of any layer. */
INLINE void prepare_table(layer_row layer, const sources *from, __global uchar *constants) {
    NOT_UNROLLED for (int i = 0; layer->stage.looks_up && i < CLQ_TABLE_BYTES; i++)
        constants[i] = value_at_uchar(from->table, i) ^ layer->stage.table_sign_bit;
}
