/* Each result is the element of a that lies further on by its indexes in b. */
#include "general/pairs.h"

typedef struct {
    __global const long *axes; /* the size of each that is indexed, its stride, and a spare */
    long depth, step;          /* how many there are, and how far apart their indexes lie */
    bool from_end;
    __global int *fault;
} indexing;

/* An index that is out of range counts as 0. No axis is empty. */
INLINE long offset_by(const indexing *by, __global const uchar *indexes, long place,
                      element_type type) {
    long offset = 0;
    for (long axis = 0; axis < by->depth; axis++) {
        const long size = by->axes[3 * axis];
        long index = element_at(indexes, place + axis * by->step, type);
        if (by->from_end && index < 0) index += size;
        if (index >= 0 && index < size) {
            offset += index * by->axes[3 * axis + 1];
        } else if (by->fault) {
            *by->fault = 1;
        }
    }
    return offset;
}

KERNEL run(INPUT(long, axes), long depth, long index_step, long from_end, OUTPUT(int, fault),
           PAIRS) {
    const indexing by = {TENSOR(axes), depth, index_step, from_end != 0,
                         fault_buffer ? TENSOR(fault) : 0};
    const element_type type = TYPE_OF(a);
    FOR_EACH_SEGMENT (seg) {
        const long2 start = ROW_START(seg);
        FOR_EACH_STEP (step, seg) {
            const pair at = PAIR_AT(start, seg, step);
            if (steps.x == 1 && !steps.y && type.size == 1) {
                const long from = at.places.x + offset_by(&by, TENSOR(b), at.places.y, TYPE_OF(b));
                write_uchar(TENSOR(result) + at.place, at.count,
                            read_uchar(TENSOR(a) + from, at.count));
                continue;
            }
            NOT_UNROLLED for (long lane = 0; lane < min(at.count, (long)LANES); lane++) {
                const long2 own = at.places + lane * steps;
                const long from = own.x + offset_by(&by, TENSOR(b), own.y, TYPE_OF(b));
                set_element(TENSOR(result), at.place + lane, type,
                            element_at(TENSOR(a), from, type));
            }
        }
    }
}
