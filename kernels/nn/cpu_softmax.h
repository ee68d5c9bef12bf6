/* Softmax as a layer of a chain. */
#pragma once
#include "chain/layer.h"
#include "nn/softmax.h"

INLINE void prepare_softmax(const sources *from, __global uchar *constants) {
    NOT_UNROLLED for (int i = 0; i < 256; i++)
        ((__global int *)constants)[i] = value_at_int(from->table, i);
}

INLINE void softmax_of_row(clq_softmax how, __global const int *powers, __global const uchar *x,
                           __global uchar *shares, int length, int flip) {
    uchar greatest = 0;
    NOT_UNROLLED for (int i = 0; i < length; i++)
        greatest = max(greatest, x[i]);
    if (how.in_floats) {
        float total = 0.0f;
        NOT_UNROLLED for (int i = 0; i < length; i++)
            total += as_float(powers[greatest - x[i]]);
        const float factor = float_factor_of(total, how.scale);
        NOT_UNROLLED for (int i = 0; i < length; i++) {
            const int power = powers[greatest - x[i]];
            const int share =
                how.divides
                    ? divided_share(power, how.scale, total, how.zero_point, how.sign_bit, 8)
                    : float_share(power, factor, how.zero_point, how.sign_bit, 8);
            shares[i] = (uchar)(share ^ flip);
        }
        return;
    }
    long sum = 0;
    NOT_UNROLLED for (int i = 0; i < length; i++)
        sum += addend_of(powers[greatest - x[i]]);
    const fixed_divisor divisor = fixed_divisor_of(sum, 8);
    NOT_UNROLLED for (int i = 0; i < length; i++)
        shares[i] = (uchar)(fixed_share(powers[greatest - x[i]], divisor) ^ flip);
}

static __attribute__((noinline)) void run_softmax(layer_row layer, const share *own) {
    const int length = layer->piece;
    NOT_UNROLLED for (int row = own->first_row; row < own->end_row; row++) {
        softmax_of_row(layer->softmax, (__global const int *)own->constants, own->x + row * length,
                       own->result + row * length, length, layer->flip);
    }
}
