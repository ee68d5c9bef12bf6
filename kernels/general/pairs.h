/* The kernel's side of clq_plan_pairs: two strided operands, walked beside a dense result. */
#pragma once
#include "common/axes.h"
#include "common/segments.h"
#include "general/any_vectors.h"

#define PAIRS \
    TYPED_INPUT(a), TYPED_INPUT(b), TYPED_OUTPUT(result), long2 steps, INPUT(long, outer), \
        long outer_axes, STREAMS

/* One vector of the result. */
typedef struct {
    long2 places; /* of its first element in a and in b */
    long place;   /* and in the result */
    long count;   /* the elements that are left in its segment */
} pair;

INLINE pair pair_at(long2 start, long2 steps, long length, segment seg, long step) {
    const long column = VECTOR_START(step, seg);
    const pair found = {start + column * steps, seg.row * length + column, seg.end - column};
    return found;
}

#define ROW_START(seg) outer_offsets(TENSOR(outer), outer_axes, (seg).row)
#define PAIR_AT(start, seg, step) pair_at(start, steps, row_length, seg, step)
#define A_ELEMENTS(at) elements_at(TENSOR(a), (at).places.x, steps.x, (at).count, TYPE_OF(a))
#define B_ELEMENTS(at) elements_at(TENSOR(b), (at).places.y, steps.y, (at).count, TYPE_OF(b))
#define SET_RESULTS(at, values) \
    set_elements(TENSOR(result), (at).place, (at).count, TYPE_OF(result), values)
