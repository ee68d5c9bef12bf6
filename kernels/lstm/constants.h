/* A layer's constants, as python/clquant/_layers/lstm/__init__.py lays them out. */
#pragma once

/* Without an input gate, the tables start at the forget gate. */
enum { INPUT_GATE, FORGET_GATE, CELL_GATE, OUTPUT_GATE, GATES };

/* For each gate, a row of each of these with an int for each cell. */
enum { INPUT_BIAS, RECURRENT_BIAS, PEEPHOLE_WEIGHT, NORM_WEIGHT, NORM_BIAS, CONSTANTS_PER_CELL };

/* multiplier * 2**(shift - 31) */
typedef struct {
    int multiplier, shift;
} factor;

typedef struct {
    factor input, recurrent, peephole, norm;
    int fallback_variance;
} gate_constants;
