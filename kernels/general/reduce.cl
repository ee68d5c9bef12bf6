/* A row is the elements that make one result. Floats are added and multiplied by a team of one, in
 * order. */
#include "common/axes.h"
#include "common/segments.h"
#include "general/any_type.h"
#include "general/names.h"

/* An integer that is ordered as the floats are, with equal zeros and with a NaN above all. */
INLINE long rank_of(long bits, bool negated) {
    const long magnitude = bits & INT_MAX;
    return magnitude > 0x7f800000 ? INT_MAX : (bits > INT_MAX) != negated ? -magnitude : magnitude;
}

/* Each is a rank and its place. Of equals, the first wins. */
INLINE long2 better(long2 a, long2 b) { return b.x > a.x || (b.x == a.x && b.y < a.y) ? b : a; }

/* The second half of each says whether to multiply. */
INLINE long2 combined(long2 a, long2 b) {
    return (long2)((long)(a.y ? (ulong)a.x * (ulong)b.x : (ulong)a.x + (ulong)b.x), a.y);
}

DEFINE_TEAM_REDUCTION(best_of_team, long2, better)
DEFINE_TEAM_REDUCTION(total_of_team, long2, combined)

/* Ordered as the kernel's ranks are, for eight neighbours of up to four bytes. */
INLINE int8 ranks_at(__global const uchar *first, long index, element_type type, bool negated) {
    const int flip = -(int)negated;
    if (type.size == 1) {
        const int sign = type.kind == 'i' ? 0x80 : 0;
        return convert_int8(vload8(0, first + index)) ^ (sign ^ flip);
    }
    if (type.size == 2) {
        const int sign = type.kind == 'i' ? 0x8000 : 0;
        return convert_int8(vload8(0, (__global const ushort *)first + index)) ^ (sign ^ flip);
    }
    const int8 bits = vload8(0, (__global const int *)first + index), magnitudes = bits & INT_MAX;
    if (type.kind != 'f') return bits ^ ((type.kind == 'i' ? 0 : INT_MIN) ^ flip);
    return magnitudes > 0x7f800000 ? INT_MAX : (bits ^ flip) < 0 ? -magnitudes : magnitudes;
}

INLINE int8 greatest_lane(int8 values) {
    values = max(values, values.s45670123);
    values = max(values, values.s23016745);
    return max(values, values.s10325476);
}

/* The first of the highest rank, for a CPU's item that is alone with eight or more neighbours. The
 * last vector overlaps the one before it. */
INLINE int place_of_best(__global const uchar *first, long start, int count, element_type type,
                         bool negated) {
    const int8 lanes = (int8)(0, 1, 2, 3, 4, 5, 6, 7);
    int8 greatest = INT_MIN, places = 0;
    NOT_UNROLLED for (long next = 0; next < count; next += 8) {
        const int at = (int)min(next, count - 8l);
        const int8 ranks = ranks_at(first, start + at, type, negated);
        places = ranks > greatest ? at : places;
        greatest = max(ranks, greatest);
    }
    return -greatest_lane(greatest == greatest_lane(greatest) ? -(places + lanes) : INT_MIN).x;
}

KERNEL run(TYPED_INPUT(x), TYPED_OUTPUT(result), long function, long step, INPUT(long, outer),
           long outer_axes, STREAMS) {
    __local long2 scratch[GROUP];
    const element_type type = TYPE_OF(x);
    const bool multiplies = function == clq_general_product;
    const bool negated = function == clq_general_least || function == clq_general_argmin;
    FOR_EACH_SEGMENT (seg) {
        const long start = outer_offsets(TENSOR(outer), outer_axes, seg.row).x;
        long2 best = (long2)(LONG_MIN, LONG_MAX), total = (long)multiplies;
        float float_total = multiplies;
        if (GROUP == 1 && function > clq_general_product && step == 1 && type.size <= 4 &&
            row_length >= 8 && row_length <= INT_MAX) {
            best.y = place_of_best(TENSOR(x), start, (int)row_length, type, negated);
        } else if (function > clq_general_product) {
            long greatest = LONG_MIN, place = seg.member < seg.end ? seg.member : LONG_MAX;
            FOR_EACH_STEP (at, seg) {
                const long value = element_at(TENSOR(x), start + at * step, type);
                const long rank = type.kind == 'f' ? rank_of(value, negated)
                                  : negated        ? ~value
                                                   : value;
                place = rank > greatest ? at : place;
                greatest = max(rank, greatest);
            }
            best = (long2)(greatest, place);
        } else if (type.kind == 'f') {
            __global const float *terms = (__global const float *)TENSOR(x) + start;
            _Pragma("unroll 8") for (long at = seg.begin; at < seg.end; at++) {
                const float term = terms[at * step];
                float_total = multiplies ? float_total * term : float_total + term;
            }
        } else {
            FOR_EACH_STEP (at, seg)
                total = combined(total, (long2)(element_at(TENSOR(x), start + at * step, type), 0));
        }
        best = best_of_team(seg, best, scratch);
        barrier(CLK_LOCAL_MEM_FENCE);
        total = total_of_team(seg, total, scratch);
        long value = type.kind == 'f' ? as_uint(float_total) : total.x;
        if (function > clq_general_product) value = best.y;
        if (seg.exists && (function == clq_general_greatest || function == clq_general_least))
            value = element_at(TENSOR(x), start + best.y * step, type);
        if (leads(seg)) set_element(TENSOR(result), seg.row, TYPE_OF(result), value);
    }
}
