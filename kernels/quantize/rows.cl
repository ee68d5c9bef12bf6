/* A team finds its row's amax, then quantizes the row without going to memory again.
 * With no place for scales, it uses the fixed one. x's rows have `width` values, and zeros fill
 * the rest of the codes'.
 *
 * A row in several segments finds its amax in `amax`, unless AMAX_ACROSS_GROUPS is set. */
#include "arch/nvidia/dependent_launch.h"
#include "quantize/amax_across_groups.h"
#include "quantize/kept_row.h"

#define GREATEST_CODE (sizeof(STORED(CODE)) == 2 ? SHRT_MAX : 127)

KERNEL run(INPUT(STORED(FLOAT), x), OUTPUT(STORED(CODE), codes), OUTPUT(float, scales),
           INPUT(float, smoothing), PARAMETER(fixed_scale), OUTPUT(uint, amax), long width,
           STREAMS) {
    __local uint scratch[(1 + AMAX_ACROSS_GROUPS) * GROUP];
    const bool fixed = !scales_buffer, seeks = !fixed && (AMAX_ACROSS_GROUPS || ROW_SEGMENTS == 1);
    griddepcontrol_wait_and_launch();
    FOR_EACH_SEGMENT (seg) {
        __global const STORED(FLOAT) *x = TENSOR(x) + seg.row * width;
        __global STORED(CODE) *codes = TENSOR(codes) + seg.row * row_length;
        span walk = SPAN_OF(seg, x, codes, row_length, width);
        codes += seg.begin;
        if (fixed) give_up_body(&walk);
        const long readable = width - seg.begin;
        kept_row row;
        row.x = x + seg.begin;
        row.divisors = DIVISORS_AT(TENSOR(smoothing), seg.begin);
        keep(&row, walk);
        if (AMAX_ACROSS_GROUPS) {
            const long left = (end_segment / row_segments - seg.row - 1) * width + readable;
            fetch_later_segment(seg, row.x, left, segment_length);
        }

        uint bits = 0;
        if (seeks) {
            running_amax found = amax_of_kept(&row, walk);
            FOR_EACH_EDGE (at, count, walk)
                found = raised_at(found, row.x, row.divisors, at, min((long)count, readable - at));
            bits = bits_of(found);
        }
        bits = team_max(seg, bits, scratch);
        if (AMAX_ACROSS_GROUPS) {
            bits = amax_across_groups(seg, bits, TENSOR(amax), row_segments, segment_length, x,
                                      TENSOR(smoothing), width, scratch + GROUP);
        }
        const float greatest = as_float(fixed || seeks ? bits : TENSOR(amax)[seg.row]);
        const float scale = fixed ? value_at_float(PARAMETER_OF(fixed_scale), 0)
                                  : divide(greatest, (float)GREATEST_CODE);
        if (!fixed && leads(seg) && seg.begin == 0) TENSOR(scales)[seg.row] = scale;

        const float factor = BY_RECIPROCAL ? divide(127.0f, greatest) : scale;
        if (is_moderate(scale)) {
            quantize_kept(&row, walk, divisor_of(scale), factor, codes, seeks ? width : 0);
        } else {
            give_up_body(&walk);
        }
        const int high =
            fixed || (scale > 0.0f && as_uint(scale) < INFINITY_BITS) ? GREATEST_CODE : 0;
        const int low = -high - fixed;
        FOR_EACH_EDGE (at, count, walk) {
            const floatv floats =
                load_smoothed(row.x, row.divisors, at, min((long)count, readable - at));
            const intv steps =
                ROUND(BY_RECIPROCAL ? floats * factor : divide_lanes(floats, (floatv)(factor)));
            STORE_CODES(CODE, codes + at, count, clamp_codes(steps, low, high));
        }
    }
}
