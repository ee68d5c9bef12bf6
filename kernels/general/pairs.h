/* The kernel's side of clq_plan_pairs: two strided operands, walked beside a dense result. */
#pragma once
#include "common/axes.h"
#include "common/segments.h"
#include "general/any_vectors.h"

#define PAIRS \
    TYPED_INPUT(a), TYPED_INPUT(b), TYPED_OUTPUT(result), long2 steps, INPUT(long, outer), \
        long outer_axes, STREAMS

/* Runs the body for each vector of the result. `places` are the indexes of its first element in a
 * and in b, and `count` elements are left in the segment. */
#define FOR_EACH_PAIR(...) \
    FOR_EACH_SEGMENT (seg) { \
        const long2 start = outer_offsets(TENSOR(outer), outer_axes, seg.row); \
        FOR_EACH_STEP (step, seg) { \
            const long column = VECTOR_START(step, seg); \
            const long2 places = start + column * steps; \
            const long count = seg.end - column, place = seg.row * row_length + column; \
            __VA_ARGS__ \
        } \
    }

#define A_ELEMENTS elements_at(TENSOR(a), places.x, steps.x, count, TYPE_OF(a))
#define B_ELEMENTS elements_at(TENSOR(b), places.y, steps.y, count, TYPE_OF(b))
#define SET_RESULTS(values) set_elements(TENSOR(result), place, count, TYPE_OF(result), values)
