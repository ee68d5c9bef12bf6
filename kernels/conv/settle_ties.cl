/* csrc/ops/conv/settle_ties.c says what this computes. A work-group takes all the filters of some
 * places. It copies their codes to local memory, which gives their norms. It then stores the code
 * of every estimate, and lists those in doubt. Last, it settles those. */
#define WEIGHTS_AHEAD 1
#include "conv/settling.h"

#define STAGED_SIZE 18432
#define MOST_PLACES 128
#define AT_ONCE 4 /* loads that an item has under way */

typedef struct {
    __global const short *values; /* from the first place on */
    __global const float *margins;
    __local const float *norms;
    float2 widest;
} estimation;

/* Where a place's codes are. */
typedef struct {
    __global const uchar *image;
    __global const int *taps;
    uint start, size;
    int4 channels; /* a divisor */
} window;

INLINE uint offset_in(const window *from, int index) {
    const int channel = take_remainder(&index, from->channels);
    return from->start + (uint)(from->taps[index] + channel);
}

/* These two give the item's share of the sum of squares, and of the plain sum. */
INLINE int2 stage_chunks(const tile *job, __local uchar *row, const window *from, int member,
                         int team) {
    const int depth = job->taps * job->channels;
    int2 sums = 0;
    NOT_UNROLLED for (int first = 16 * member; first < depth; first += 16 * AT_ONCE * team) {
        uint4 chunks[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            const uint offset = offset_in(from, min(first + 16 * i * team, depth - 16));
            chunks[i] =
                *(__global const uint4 *)(from->image + (min(offset, from->size - 1) & ~15u));
        }
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            const int index = first + 16 * i * team;
            if (index >= depth) continue;
            const uint4 chunk = chunks[i] ^ repeated(job->codings.x);
            sums = with_moments(sums, chunk);
            *(__local uint4 *)(row + staged_at(job, index)) = chunk;
        }
    }
    return sums;
}

INLINE int2 stage_bytes(const tile *job, __local uchar *row, const window *from, int member,
                        int team) {
    int2 sums = 0;
    for (int index = member; index < job->taps * job->channels; index += team) {
        const int code = from->image[min(offset_in(from, index), from->size - 1)] ^ job->codings.x;
        row[staged_at(job, index)] = (uchar)code;
        sums += (int2)(code * code, code);
    }
    return sums;
}

INLINE void note_if_in_doubt(const tile *job, const estimation *given, int index) {
    int place = index;
    const float2 margin = vload2(take_remainder(&place, job->filter_count), given->margins);
    const int from_tie = (int)abs((int)(char)given->values[index]);
    if ((float)from_tie <= given->norms[place] * margin.x + margin.y) note_doubt(job, index);
}

/* The top bit of each half says whether that estimate is within `reach` of a tie. */
INLINE uint near_ties(uint pair, uint reach) {
    const uint moved = ((pair & 0x00ff00ffu) + reach * 0x10001u) & 0x00ff00ffu;
    return (0x80008000u + 2 * reach * 0x10001u - moved) & 0x80008000u;
}

/* Eight estimates at a time, which the widest margin mostly clears. */
INLINE void scan_vectors(const tile *job, const estimation *given, int count) {
    const uint flips = repeated(job->codings.z ^ 128);
    NOT_UNROLLED for (int first = 8 * (int)get_local_id(0); first < count;
                      first += 8 * AT_ONCE * GROUP) {
        uint4 vectors[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            const int index = min(first + 8 * i * GROUP, count - 8);
            vectors[i] = *(__global const uint4 *)(given->values + index);
        }
        uint suspects = 0;
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            const int index = first + 8 * i * GROUP;
            if (index >= count) continue;
            const uint4 pairs = vectors[i];
            const float norm = given->norms[quotient_by(index, job->filter_count)];
            const uint reach = (uint)fmin(norm * given->widest.x + given->widest.y, 128.0f);
            suspects |= (near_ties(pairs.x, reach) | near_ties(pairs.y, reach) >> 1 |
                         near_ties(pairs.z, reach) >> 2 | near_ties(pairs.w, reach) >> 3) >>
                        4 * i;
            *(__global uint2 *)(job->results + index) =
                (uint2)(picked_bytes(pairs.x, pairs.y, 0x7531),
                        picked_bytes(pairs.z, pairs.w, 0x7531)) ^
                flips;
        }
        NOT_UNROLLED while (suspects) {
            const int bit = (int)clz(suspects);
            suspects ^= 0x80000000u >> bit;
            const int index = first + (bit >> 2 & 3) * 8 * GROUP + (bit & 3) * 2 + (bit < 16);
            note_if_in_doubt(job, given, index);
        }
    }
}

INLINE void scan_elements(const tile *job, const estimation *given, int count) {
    NOT_UNROLLED for (int index = (int)get_local_id(0); index < count; index += GROUP) {
        const int estimate = given->values[index];
        job->results[index] = (uchar)(estimate >> 8 ^ job->codings.z ^ 128);
        note_if_in_doubt(job, given, index);
    }
}

/* `shape` is a group's places, the items to each, a staged place's pitch and an image's size.
 * `terms` is the count of taps, the log2 of a run's chunks, and whether x and the results can be
 * taken in vectors. */
KERNEL run(INPUT(short, estimates), INPUT(uchar, x), INPUT(int, starts), INPUT(int, taps),
           INPUT(uchar, w), INPUT(float, filters), INPUT(float, margins), OUTPUT(uchar, results),
           long place_count, int4 start_count, int4 filter_count, int4 channels, int4 runs,
           int4 shape, int4 terms, int4 codings, float4 floats) {
    __local uchar staged[STAGED_SIZE] __attribute__((aligned(16)));
    __local float norms[MOST_PLACES], sums[MOST_SUMS];
    __local int squares[MOST_PLACES], doubts[MOST_DOUBTS], doubt_count;
    const int item = (int)get_local_id(0), team = shape.y, depth = terms.x * channels.x;
    const long first_place = (long)OWN_TILE * shape.x;
    const int places = (int)min((long)shape.x, place_count - first_place);
    const tile job = {
        .results = TENSOR(results) + first_place * filter_count.x,
        .w = TENSOR(w),
        .filters = TENSOR(filters),
        .staged = staged,
        .doubts = doubts,
        .doubt_count = &doubt_count,
        .filter_count = filter_count,
        .runs = runs,
        .pitch = shape.z,
        .chunks_log2 = terms.y,
        .taps = terms.x,
        .channels = channels.x,
        .places = places,
        .own_filters = filter_count.x,
        .codings = codings,
        .scales = floats.lo,
    };
    const estimation given = {TENSOR(estimates) + first_place * filter_count.x, TENSOR(margins),
                              norms, floats.hi};
    const int count = places * filter_count.x;
    for (int place = item; place < places; place += GROUP) squares[place] = 0;
    if (item == 0) doubt_count = 0;
    const long first_image = first_place / start_count.x;
    const int first_start = (int)(first_place - first_image * start_count.x);
    griddepcontrol_wait_and_launch();
#ifdef ON_AMPERE
    for (int index = 64 * item; index < count; index += 64 * GROUP)
        prefetch_global_l2(given.values + index);
#endif
    barrier(CLK_LOCAL_MEM_FENCE);

    const int member = item & (team - 1);
    NOT_UNROLLED for (int place = item >> (31 - clz(team)); place < places; place += GROUP) {
        int image = first_start + place;
        const uint start = (uint)TENSOR(starts)[take_remainder(&image, start_count)];
        const window from = {TENSOR(x) + (first_image + image) * shape.w, TENSOR(taps), start,
                             shape.w, channels};
        __local uchar *row = staged + place * shape.z;
        const int2 found = terms.z ? stage_chunks(&job, row, &from, member, team)
                                   : stage_bytes(&job, row, &from, member, team);
        for (int term = depth + member; term < runs.x * 16 << terms.y; term += team)
            row[staged_at(&job, term)] = 0;
        add_to_count(&squares[place], found.x - 2 * codings.y * found.y);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int place = item; place < places; place += GROUP)
        norms[place] = sqrt((float)(squares[place] + depth * codings.y * codings.y));
    barrier(CLK_LOCAL_MEM_FENCE);

    if (terms.w) {
        scan_vectors(&job, &given, count);
    } else {
        scan_elements(&job, &given, count);
    }
    settle_doubts(&job, sums, item);
}
