/* float32 to codes with one scale, as a layer of a chain. It reads x where it lies. */
#pragma once
#include "chain/stage.h"
#include "quantize/strays.h"

static __attribute__((noinline)) void run_quantize(layer_row layer, const share *own) {
    const clq_quantizing how = layer->quantize;
    const line_stage stage = plain_stage_of(layer);
    const int end = min(own->end_row * layer->piece, layer->result.channels);
    NOT_UNROLLED for (int at = own->first_row * layer->piece; at < end; at += LINE) {
        int16 codes[4];
        NOT_UNROLLED for (int i = 0; i < 4; i++) {
            const int first = min(at + 16 * i, end);
            const float16 x = read_float((__global const float *)own->x + first, end - first);
            const float16 steps = tamed(how.divides ? divide_lanes(x, how.scale) : x * how.scale, x,
                                        (float2)(how.strays.reach, how.strays.steps));
            codes[i] = how.ties_away ? round_half_away(steps) : round_half_even(steps);
        }
        write_up_to(own->result + at, end - at, in_plain_order(packed_codes(stage, codes, false)));
    }
}
