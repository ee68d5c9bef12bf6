/* Add, subtract, multiply and table lookup as a layer of a chain: the end of a stage alone. */
#pragma once
#include "chain/stage.h"

static __attribute__((noinline)) void run_elementwise(layer_row layer, const share *own) {
    enum { LINES = 16 };
    const int piece = layer->piece, size = layer->result.channels;
    line codes[LINES], others[LINES];
    NOT_UNROLLED for (int row = own->first_row; row < own->end_row; row++) {
        const int start = row * piece, end = min(start + piece, size);
        const int to_other = layer->other_repeats ? -start : 0;
        NOT_UNROLLED for (int at = start; at < end; at += LINES * LINE) {
            const int count = min((end - at + LINE - 1) / LINE, (int)LINES);
            NOT_UNROLLED for (int i = 0; i < count; i++) {
                codes[i] = read_line(own->x + at + i * LINE);
                if (layer->stage.combines)
                    others[i] = read_line(own->other + (to_other + at + i * LINE));
            }
            follow_stage(layer, own->constants, codes, others, count);
            NOT_UNROLLED for (int i = 0; i < count; i++)
                write_up_to(own->result + at + i * LINE, end - at - i * LINE, codes[i]);
        }
    }
}
