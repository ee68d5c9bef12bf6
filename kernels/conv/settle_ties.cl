/* csrc/ops/conv/settle_ties.c says what this computes. A work-group takes all the filters of some
 * places. It copies their codes to local memory, which gives their norms. It then stores the code
 * of every estimate, and lists those in doubt. Last, an item sums each run of each of those.
 *
 * All codes are handled as uint8. A run in local memory has one chunk more, against bank conflicts.
 */
#define A dtype_uint8
#define B dtype_uint8
#ifdef ON_AMPERE
#define DOT_nvidia_dp4a
#endif
#include "arch/nvidia/dependent_launch.h"
#include "common/divisor.h"
#include "common/rounding.h"
#include "conv/words.h"

#define STAGED_SIZE 18432
#define MOST_PLACES 128
#define MOST_DOUBTS 512
#define MOST_SUMS 512
#define AT_ONCE 4 /* loads that an item has under way */
#define BYTE_ADDEND 0x1p23f

typedef struct {
    __global const short *estimates; /* from the group's first on, as are the results */
    __global uchar *results;
    __global const uchar *w;
    __global const float *filters, *margins;
    __local uchar *staged;
    __local float *norms;
    __local int *doubts, *doubt_count;
    int4 filter_count, runs; /* divisors */
    int pitch, chunks_log2;  /* of a staged place, and of a run */
    int4 codings;            /* x's sign bit and zero point, then the result's */
    float4 floats;           /* x's and the result's scales, then the widest margin's terms */
} tile;

/* Gives the count as it was. */
INLINE int add_to_count(__local int *count, int more) {
#if GROUP == 1
    return (*count += more) - more;
#else
    return atomic_add(count, more);
#endif
}

INLINE int staged_at(const tile *job, int term) {
    return term + (term >> 4 >> job->chunks_log2) * 16;
}

INLINE int2 with_squares(int2 sums, uint word) {
    return (int2)(dot4(word, word, sums.x), dot4(word, ONES, sums.y));
}

INLINE void stage_chunk(const tile *job, __local uchar *row, int tap_count, int term, uint4 chunk) {
    if (tap_count == 1) {
        *(__local uint4 *)(row + staged_at(job, term)) = chunk;
        return;
    }
    NOT_UNROLLED for (int word = 0; word < 4; word++, chunk = chunk.yzwx) {
        UNROLLED for (int i = 0; i < 4; i++, term += tap_count)
            row[staged_at(job, term)] = (uchar)(chunk.x >> 8 * i);
    }
}

/* These two give the item's share of the sum of squares, and of the plain sum. */
INLINE int2 stage_chunks(const tile *job, __local uchar *row, __global const uchar *image,
                         uint start, uint size, __global const int *taps, int tap_count,
                         int channels, int member, int team) {
    int2 sums = 0;
    NOT_UNROLLED for (int tap = 0; tap < tap_count; tap++) {
        const uint pixel = min(start + (uint)taps[tap], size - min((uint)channels, size)) & ~15u;
        const int end = (int)min((uint)channels, size);
        NOT_UNROLLED for (int first = 16 * member; first < end; first += 16 * AT_ONCE * team) {
            uint4 chunks[AT_ONCE];
            UNROLLED for (int i = 0; i < AT_ONCE; i++) {
                const int channel = min(first + 16 * i * team, end - 16);
                chunks[i] = *(__global const uint4 *)(image + pixel + channel);
            }
            UNROLLED for (int i = 0; i < AT_ONCE; i++) {
                const int channel = first + 16 * i * team;
                if (channel >= end) continue;
                const uint4 chunk = chunks[i] ^ repeated(job->codings.x);
                sums = with_squares(with_squares(sums, chunk.x), chunk.y);
                sums = with_squares(with_squares(sums, chunk.z), chunk.w);
                stage_chunk(job, row, tap_count, channel * tap_count + tap, chunk);
            }
        }
    }
    return sums;
}

INLINE int2 stage_bytes(const tile *job, __local uchar *row, __global const uchar *image,
                        uint start, uint size, __global const int *taps, int tap_count,
                        int4 channels, int member, int team) {
    int2 sums = 0;
    for (int i = member; i < tap_count * channels.x; i += team) {
        int tap = i;
        const int channel = take_remainder(&tap, channels);
        const int code = image[min(start + (uint)(taps[tap] + channel), size - 1)] ^ job->codings.x;
        row[staged_at(job, channel * tap_count + tap)] = (uchar)code;
        sums += (int2)(code * code, code);
    }
    return sums;
}

/* A byte goes into a float's significand, since a GPU is slow to convert it. */
INLINE float4 dequantized(uint word, float zero_point, float scale) {
    const uint addend = as_uint(BYTE_ADDEND);
#ifdef ON_AMPERE
    const uint4 placed = (uint4)(prmt(word, addend, 0x7650), prmt(word, addend, 0x7651),
                                 prmt(word, addend, 0x7652), prmt(word, addend, 0x7653));
#else
    const uint4 placed = convert_uint4(as_uchar4(word)) | addend;
#endif
    return (as_float4(placed) - (BYTE_ADDEND + zero_point)) * scale;
}

INLINE float with_products(const tile *job, float sum, uint codes, uint weights, float2 coding) {
    const float4 x = dequantized(codes, (float)job->codings.y, job->floats.x);
    const float4 w = dequantized(weights, coding.y, coding.x);
    return fma(x.w, w.w, fma(x.z, w.z, fma(x.y, w.y, fma(x.x, w.x, sum))));
}

INLINE float sum_of_run(const tile *job, int index, int run) {
    int place = index;
    const int filter = take_remainder(&place, job->filter_count), runs = job->runs.x;
    const int chunks = 1 << job->chunks_log2;
    __local const uint4 *codes =
        (__local const uint4 *)(job->staged + place * job->pitch) + run * (chunks + 1);
    __global const uint4 *w = (__global const uint4 *)job->w + (long)filter * chunks * runs + run;
    const float2 coding = vload2(0, job->filters + 3 * filter);
    float sum = 0.0f;
    uint4 next = *w;
    NOT_UNROLLED for (int i = 0; i < chunks; i++) {
        const uint4 x = codes[i], weights = next;
        next = w[min(i + 1, chunks - 1) * runs];
        sum = with_products(job, sum, x.x, weights.x, coding);
        sum = with_products(job, sum, x.y, weights.y, coding);
        sum = with_products(job, sum, x.z, weights.z, coding);
        sum = with_products(job, sum, x.w, weights.w, coding);
    }
    return sum;
}

INLINE void store_total(const tile *job, int index, float total) {
    int place = index;
    const int filter = take_remainder(&place, job->filter_count), zero_point = job->codings.w;
    const float steps = divide(total + job->filters[3 * filter + 2], job->floats.y);
    const int code = (int)rint(clamp(steps, (float)-zero_point, (float)(255 - zero_point)));
    job->results[index] = (uchar)((code + zero_point) ^ job->codings.z);
}

/* The item has stored the estimate's own code. If the list is full, it settles the doubt alone. */
INLINE void note_if_in_doubt(const tile *job, int index, int estimate) {
    int place = index;
    const float2 margin = vload2(take_remainder(&place, job->filter_count), job->margins);
    if ((float)abs((int)(char)estimate) > job->norms[place] * margin.x + margin.y) return;
    const int slot = add_to_count(job->doubt_count, 1);
    if (slot < MOST_DOUBTS) {
        job->doubts[slot] = index;
        return;
    }
    float total = 0.0f;
    NOT_UNROLLED for (int run = 0; run < job->runs.x; run++)
        total += sum_of_run(job, index, run);
    store_total(job, index, total);
}

/* The top bit of each half says whether that estimate is within `reach` of a tie. */
INLINE uint near_ties(uint pair, uint reach) {
    const uint moved = ((pair & 0x00ff00ffu) + reach * 0x10001u) & 0x00ff00ffu;
    return (0x80008000u + 2 * reach * 0x10001u - moved) & 0x80008000u;
}

/* Eight estimates at a time, which the widest margin mostly clears. */
INLINE void scan_vectors(const tile *job, int count) {
    const uint flips = repeated(job->codings.z ^ 128);
    NOT_UNROLLED for (int first = 8 * (int)get_local_id(0); first < count;
                      first += 8 * AT_ONCE * GROUP) {
        uint4 vectors[AT_ONCE];
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            const int index = min(first + 8 * i * GROUP, count - 8);
            vectors[i] = *(__global const uint4 *)(job->estimates + index);
        }
        uint suspects = 0;
        UNROLLED for (int i = 0; i < AT_ONCE; i++) {
            const int index = first + 8 * i * GROUP;
            if (index >= count) continue;
            const uint4 pairs = vectors[i];
            const float norm = job->norms[quotient_by(index, job->filter_count)];
            const uint reach = (uint)fmin(norm * job->floats.z + job->floats.w, 128.0f);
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
            note_if_in_doubt(job, index, job->estimates[index]);
        }
    }
}

INLINE void scan_elements(const tile *job, int count) {
    NOT_UNROLLED for (int index = (int)get_local_id(0); index < count; index += GROUP) {
        const int estimate = job->estimates[index];
        job->results[index] = (uchar)(estimate >> 8 ^ job->codings.z ^ 128);
        note_if_in_doubt(job, index, estimate);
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
    /* From the end, since that is what the cache still holds. */
    const long first_place = (long)(get_num_groups(0) - 1 - get_group_id(0)) * shape.x;
    const int places = (int)min((long)shape.x, place_count - first_place);
    const tile job = {TENSOR(estimates) + first_place * filter_count.x,
                      TENSOR(results) + first_place * filter_count.x,
                      TENSOR(w),
                      TENSOR(filters),
                      TENSOR(margins),
                      staged,
                      norms,
                      doubts,
                      &doubt_count,
                      filter_count,
                      runs,
                      shape.z,
                      terms.y,
                      codings,
                      floats};
    const int count = places * filter_count.x;
    for (int place = item; place < places; place += GROUP) squares[place] = 0;
    if (item == 0) doubt_count = 0;
    const long first_image = first_place / start_count.x;
    const int first_start = (int)(first_place - first_image * start_count.x);
    griddepcontrol_wait_and_launch();
#ifdef ON_AMPERE
    for (int index = 64 * item; index < count; index += 64 * GROUP)
        prefetch_global_l2(job.estimates + index);
#endif
    barrier(CLK_LOCAL_MEM_FENCE);

    const int member = item & (team - 1);
    NOT_UNROLLED for (int place = item >> (31 - clz(team)); place < places; place += GROUP) {
        int image = first_start + place;
        const uint start = (uint)TENSOR(starts)[take_remainder(&image, start_count)];
        __global const uchar *from = TENSOR(x) + (first_image + image) * shape.w;
        __local uchar *row = staged + place * shape.z;
        const int2 found = terms.z ? stage_chunks(&job, row, from, start, shape.w, TENSOR(taps),
                                                  terms.x, channels.x, member, team)
                                   : stage_bytes(&job, row, from, start, shape.w, TENSOR(taps),
                                                 terms.x, channels, member, team);
        for (int term = depth + member; term < runs.x * 16 << terms.y; term += team)
            row[staged_at(&job, term)] = 0;
        add_to_count(&squares[place], found.x - 2 * codings.y * found.y);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int place = item; place < places; place += GROUP)
        norms[place] = sqrt((float)(squares[place] + depth * codings.y * codings.y));
    barrier(CLK_LOCAL_MEM_FENCE);

    if (terms.w) {
        scan_vectors(&job, count);
    } else {
        scan_elements(&job, count);
    }
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);

    const int listed = min(doubt_count, MOST_DOUBTS), batch = quotient_by(MOST_SUMS, runs);
    NOT_UNROLLED for (int first = 0; first < listed; first += batch) {
        const int taken = min(batch, listed - first);
        NOT_UNROLLED for (int task = item; task < taken * runs.x; task += GROUP) {
            int doubt = task;
            const int run_index = take_remainder(&doubt, runs);
            sums[task] = sum_of_run(&job, doubts[first + doubt], run_index);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        NOT_UNROLLED for (int doubt = item; doubt < taken; doubt += GROUP) {
            float total = 0.0f;
            for (int i = 0; i < runs.x; i++) total += sums[doubt * runs.x + i];
            store_total(&job, doubts[first + doubt], total);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
