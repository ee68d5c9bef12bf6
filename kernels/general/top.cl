/* Each element counts those that go ahead of it, and stops once `count` do. */
#include "common/segments.h"
#include "general/any_type.h"

/* Integers in the order of the values. The two zeros are equal, and a NaN is the greatest. */
INLINE long key_at(__global const uchar *x, long index, element_type type) {
    const long bits = element_at(x, index, type), magnitude = bits & INT_MAX;
    if (type.kind != 'f') return bits;
    return magnitude > 0x7f800000 ? INT_MAX : magnitude == bits ? magnitude : -magnitude;
}

KERNEL run(TYPED_INPUT(x), OUTPUT(long, places), long count, long takes_least, STREAMS) {
    const element_type type = TYPE_OF(x);
    const long flip = -takes_least;
    FOR_EACH_SEGMENT (seg) {
        const long start = seg.row * row_length;
        for (long at = seg.begin + seg.member; at < seg.end; at += seg.team) {
            const long own = key_at(TENSOR(x), start + at, type) ^ flip;
            long rank = 0;
            for (long step = 1; step < row_length && rank < count; step++) {
                /* Outwards on both sides in turn, since a sorted row has its rivals on one. */
                const long moved = step & 1 ? at + (step + 1) / 2 : at - step / 2;
                const long place = moved + (moved < 0            ? row_length
                                            : moved < row_length ? 0
                                                                 : -row_length);
                const long other = key_at(TENSOR(x), start + place, type) ^ flip;
                rank += other > own || (other == own && place < at);
            }
            if (rank < count) TENSOR(places)[seg.row * count + rank] = at;
        }
    }
}
