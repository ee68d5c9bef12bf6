/* A team finds its row's greatest magnitude, then quantizes the row without going to memory again.
 * With no place for scales, it uses the fixed one. x's rows have `width` values, and zeros fill
 * the rest of the codes'.
 *
 * A row in several pieces has its greatest magnitude in `peaks`, unless TRADES_PEAKS is set. */
#include "quantize/amax_across_groups.h"
#include "quantize/kept_row.h"

KERNEL run(INPUT(STORED(FLOAT), x), OUTPUT(STORED(CODE), codes), OUTPUT(float, scales),
           INPUT(float, smoothing), PARAMETER(fixed_scale), OUTPUT(uint, peaks), long width,
           STREAMS) {
    __local uint scratch[(1 + TRADES_PEAKS) * GROUP];
    const bool fixed = !scales_buffer, seeks = !fixed && (TRADES_PEAKS || ROW_PIECES == 1);
    FOR_EACH_SEGMENT (part) {
        __global const STORED(FLOAT) *x = TENSOR(x) + part.row * width;
        __global STORED(CODE) *codes = TENSOR(codes) + part.row * row_length;
        span walk = SPAN_OF(part, x, codes, row_length, width);
        codes += part.begin;
        if (fixed) give_up_body(&walk);
        const long readable = width - part.begin;
        kept_row row;
        row.x = x + part.begin;
        row.divisors = DIVISORS_AT(TENSOR(smoothing), part.begin);
        keep(&row, walk);
        if (TRADES_PEAKS) {
            const long left = (end_segment / row_pieces - part.row - 1) * width + readable;
            fetch_later_piece(part, row.x, left, piece_length);
        }

        peak found = 0;
        if (seeks) {
            FOR_EACH_EDGE (at, count, walk)
                found = raised_at(found, row.x, row.divisors, at, min((long)count, readable - at));
            found = max(found, peak_of_kept(&row, walk));
        }
        uint bits = team_max(part, bits_of(found), scratch);
        if (TRADES_PEAKS) {
            bits = traded_peak(part, bits, TENSOR(peaks), row_pieces, piece_length, x,
                               TENSOR(smoothing), width, scratch + GROUP);
        }
        const float greatest = as_float(fixed || seeks ? bits : TENSOR(peaks)[part.row]);
        const float scale =
            fixed ? value_at_float(PARAMETER_OF(fixed_scale), 0) : divide(greatest, 127.0f);
        if (!fixed && leads(part) && part.begin == 0) TENSOR(scales)[part.row] = scale;

        const float factor = BY_RECIPROCAL ? divide(127.0f, greatest) : scale;
        if (is_moderate(scale)) {
            quantize_kept(&row, walk, divisor_of(scale), factor, codes, seeks ? width : 0);
        } else {
            give_up_body(&walk);
        }
        const int high = fixed || (scale > 0.0f && as_uint(scale) < INFINITY_BITS) ? 127 : 0;
        const int low = fixed ? -128 : -high;
        FOR_EACH_EDGE (at, count, walk) {
            const floatv floats =
                load_smoothed(row.x, row.divisors, at, min((long)count, readable - at));
            const intv steps =
                ROUND(BY_RECIPROCAL ? floats * factor : divide_lanes(floats, (floatv)(factor)));
            STORE_CODES(CODE, codes + at, count, clamp_codes(steps, low, high));
        }
    }
}
