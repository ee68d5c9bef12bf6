/* Concatenation as a layer of a chain. Each row of the result is a run of x and one of `other`. */
#pragma once
#include "chain/layer.h"
#include "common/lines.h"

/* A run's last line may go beyond it, which the share's later runs put right. */
static __attribute__((noinline)) void run_join(layer_row layer, const share *own) {
    const line flips = line_of_byte(layer->flip);
    const int length = layer->result.channels, first = layer->x.channels;
    const long end = own->end_row * length;
    long to = own->first_row * length;
    NOT_UNROLLED for (int run = 2 * own->first_row; run < 2 * own->end_row; run++) {
        const int count = run % 2 ? length - first : first;
        __global const uchar *from = (run % 2 ? own->other : own->x) + run / 2 * count;
        NOT_UNROLLED for (int at = 0; at < count; at += LINE)
            write_up_to(own->result + to + at, end - to - at, read_line(from + at) ^ flips);
        to += count;
    }
}
