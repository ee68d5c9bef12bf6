/* One time step, from the products' sums to the new cell state and the hidden values.
 *
 * The gates take turns, and each replaces its recurrent sums with its values. An item reads back
 * only what it wrote. With layer normalization, a team has a whole row. */
#include "common/segments.h"
#include "lstm/layer_norm.h"

#define ADD(a, b) ((a) + (b))
DEFINE_TEAM_REDUCTION(team_sum, long2, ADD)

#define HERE(values) read_int((values) + at, seg.end - at)
#define CONSTANT(kind) HERE(per_cell + (kind) * cells)
#define CELL_STATE LOAD_CODES(dtype_int16, cell_row + at, seg.end - at)

KERNEL run(INPUT(int, input_sums), long input_pitch, OUTPUT(int, recurrent_sums),
           OUTPUT(short, cell), OUTPUT(char, hidden), long hidden_pitch, INPUT(int, cell_table),
           INPUT(int, gate_table), long gates, int normalizes, int cell_exponent, int cell_low,
           int cell_high, int ties_up_cells, int hidden_multiplier, int hidden_shift, int offset,
           SEGMENTS) {
    __local long2 scratch[GROUP];
    const segment seg = THIS_SEGMENT;
    const long cells = row_length;
    __global short *cell_row = TENSOR(cell) + seg.row * cells;

    NOT_UNROLLED for (long place = 0; place < gates; place++) {
        const long gate = place + GATES - gates;
        const gate_constants constants =
            ((__global const gate_constants *)TENSOR(gate_table))[place];
        __global const int *per_cell = TENSOR(cell_table) + place * CONSTANTS_PER_CELL * cells;
        __global const int *inputs = TENSOR(input_sums) + seg.row * input_pitch + place * cells;
        __global int *values = TENSOR(recurrent_sums) + (seg.row * gates + place) * cells;

        long2 moments = 0;
        FOR_EACH_STEP (at, seg) {
            const intv input = wrapping_sum(HERE(inputs), CONSTANT(INPUT_BIAS));
            const intv recurrent = wrapping_sum(HERE(values), CONSTANT(RECURRENT_BIAS));
            intv sums = saturated(scaled(input, constants.input));
            sums = saturated(wrapping_sum(sums, scaled(recurrent, constants.recurrent)));
            if (constants.peephole.multiplier) {
                const intv seen = CELL_STATE * CONSTANT(PEEPHOLE_WEIGHT);
                const bool ties_up = at < ties_up_cells; /* a multiple of LANES */
                sums =
                    saturated(wrapping_sum(sums, scaled_with(seen, constants.peephole, ties_up)));
            }
            if (normalizes) moments += moments_of(sums, seg.end - at);
            write_int(values + at, seg.end - at, sums);
        }
        moments = team_sum(seg, moments, scratch);
        barrier(CLK_LOCAL_MEM_FENCE); /* the next gate reuses the scratch */
        statistics row = {0, {0, 0}};
        if (normalizes) row = statistics_of(moments, cells, constants.fallback_variance);

        FOR_EACH_STEP (at, seg) {
            intv sums = HERE(values);
            if (normalizes) {
                sums = normalized(sums, row, CONSTANT(NORM_WEIGHT), CONSTANT(NORM_BIAS),
                                  constants.norm);
            }
            const intv value = logistic_or_tanh(sums, 12, gate == CELL_GATE);
            if (gate == CELL_GATE) {
                const intv kept = HERE(values - cells);
                const intv admitted = gates == GATES ? HERE(values - 2 * cells) : ALMOST_ONE - kept;
                const intv updated =
                    shifted(kept * CELL_STATE, 15) + shifted(admitted * value, 30 + cell_exponent);
                STORE_CODES(dtype_int16, cell_row + at, seg.end - at,
                            clamp_codes(updated, cell_low, cell_high));
            } else if (gate == OUTPUT_GATE) {
                const intv shown = value * logistic_or_tanh(CELL_STATE, -cell_exponent, true);
                const factor by = {hidden_multiplier, hidden_shift};
                const intv codes = wrapping_sum(scaled(shown, by), (intv)(offset));
                STORE_CODES(dtype_int8, TENSOR(hidden) + seg.row * hidden_pitch + at, seg.end - at,
                            clamp_codes(codes, CHAR_MIN, CHAR_MAX));
            } else {
                write_int(values + at, seg.end - at, value);
            }
        }
    }
}
