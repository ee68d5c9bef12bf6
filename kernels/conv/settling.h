/* What the GPU kernels of csrc/ops/conv/settle_ties.c share: the float sums of the results in
 * doubt.
 *
 * A work-group has the codes of some places in local memory, as uint8 once `staged_flips` is
 * applied. They lie tap after tap. With one tap, each run has a chunk more, against bank conflicts.
 * A result is named by its index among those of all the filters of these places. */
#pragma once
#define A dtype_uint8
#define B dtype_uint8
#ifdef ON_AMPERE
#define DOT_nvidia_dp4a
#endif
#include "arch/nvidia/dependent_launch.h"
#include "common/divisor.h"
#include "common/rounding.h"
#include "conv/words.h"

#define MOST_DOUBTS 2048
#define MOST_SUMS 512
#define BYTE_ADDEND 0x1p23f

typedef struct {
    __global uchar *results; /* from the first place on */
    __global const uchar *w;
    __global const float *filters;
    __local uchar *staged;
    __local int *doubts, *doubt_count;
    int4 filter_count, runs; /* divisors */
    int pitch, chunks_log2;  /* of a staged place, and of a run */
    int taps, channels;
    int places, first_filter, own_filters;
    int4 codings;  /* x's sign bit and its zero point as uint8, then the result's */
    float2 scales; /* x's and the result's */
    uint staged_flips;
} tile;

/* From the end, since that is what the cache still holds. */
#define OWN_TILE (get_num_groups(0) - 1 - get_group_id(0))

/* Gives the count as it was. */
INLINE int add_to_count(__local int *count, int more) {
#if GROUP == 1
    return (*count += more) - more;
#else
    return atomic_add(count, more);
#endif
}

INLINE int staged_at(const tile *job, int index) {
    return job->taps == 1 ? index + (index >> 4 >> job->chunks_log2) * 16 : index;
}

/* The codes of 16 terms from this channel and tap on, which it moves past them. */
INLINE uint4 gathered_chunk(const tile *job, __local const uchar *row, int2 *at) {
    uint bytes[16];
    UNROLLED for (int i = 0; i < 16; i++) {
        bytes[i] = row[at->x + at->y * job->channels];
        *at = at->y + 1 == job->taps ? (int2)(at->x + 1, 0) : (int2)(at->x, at->y + 1);
    }
    uint words[4];
    UNROLLED for (int i = 0; i < 4; i++)
        words[i] = joined_bytes(bytes[4 * i], bytes[4 * i + 1], bytes[4 * i + 2], bytes[4 * i + 3]);
    return (uint4)(words[0], words[1], words[2], words[3]);
}

/* `sums` is that of the squares, and the plain one. */
INLINE int2 with_moments(int2 sums, uint4 chunk) {
    UNROLLED for (int i = 0; i < 4; i++, chunk = chunk.yzwx)
        sums = (int2)(dot4(chunk.x, chunk.x, sums.x), dot4(chunk.x, ONES, sums.y));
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

INLINE float with_products(const tile *job, float sum, uint4 codes, uint4 weights, float2 coding) {
    UNROLLED for (int i = 0; i < 4; i++, codes = codes.yzwx, weights = weights.yzwx) {
        const float4 x =
            dequantized(codes.x ^ job->staged_flips, (float)job->codings.y, job->scales.x);
        const float4 w = dequantized(weights.x, coding.y, coding.x);
        sum = fma(x.w, w.w, fma(x.z, w.z, fma(x.y, w.y, fma(x.x, w.x, sum))));
    }
    return sum;
}

INLINE float sum_of_run(const tile *job, int index, int run) {
    int place = index;
    const int filter = take_remainder(&place, job->filter_count), runs = job->runs.x;
    const int chunks = 1 << job->chunks_log2;
    __local const uchar *row = job->staged + place * job->pitch;
    __local const uint4 *codes = (__local const uint4 *)row + run * (chunks + 1);
    int2 at = (int2)(16 * chunks * run / job->taps, 16 * chunks * run % job->taps);
    __global const uint4 *w = (__global const uint4 *)job->w + (long)filter * chunks * runs + run;
    const float2 coding = vload2(0, job->filters + 3 * filter);
    float sum = 0.0f;
    uint4 weights[WEIGHTS_AHEAD];
    UNROLLED for (int i = 0; i < WEIGHTS_AHEAD; i++)
        weights[i] = w[min(i, chunks - 1) * runs];
    NOT_UNROLLED for (int first = 0; first < chunks; first += WEIGHTS_AHEAD) {
        UNROLLED for (int i = 0; i < WEIGHTS_AHEAD; i++) {
            if (i > 0 && first + i >= chunks) continue;
            const uint4 held = weights[i];
            weights[i] = w[min(first + i + WEIGHTS_AHEAD, chunks - 1) * runs];
            const uint4 chunk = job->taps == 1 ? codes[first + i] : gathered_chunk(job, row, &at);
            sum = with_products(job, sum, chunk, held, coding);
        }
    }
    return sum;
}

INLINE void store_total(const tile *job, int index, float total) {
    int place = index;
    const int filter = take_remainder(&place, job->filter_count), zero_point = job->codings.w;
    const float steps = divide(total + job->filters[3 * filter + 2], job->scales.y);
    const int code = (int)rint(clamp(steps, (float)-zero_point, (float)(255 - zero_point)));
    job->results[index] = (uchar)((code + zero_point) ^ job->codings.z);
}

INLINE void note_doubt(const tile *job, int index) {
#ifdef ON_AMPERE
    const int slot = atom_shared_inc(job->doubt_count);
#else
    const int slot = add_to_count(job->doubt_count, 1);
#endif
    if (slot < MOST_DOUBTS) job->doubts[slot] = index;
}

/* If the list has overflowed, all are in doubt. */
INLINE int doubt_at(const tile *job, int nth) {
    if (*job->doubt_count <= MOST_DOUBTS) return job->doubts[nth];
    return nth / job->own_filters * job->filter_count.x + job->first_filter +
           nth % job->own_filters;
}

/* An item sums each run. `sums` has room for MOST_SUMS. */
INLINE void settle_doubts(const tile *job, __local float *sums, int item) {
    barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
    const int noted = *job->doubt_count;
    const int listed = noted <= MOST_DOUBTS ? noted : job->places * job->own_filters,
              runs = job->runs.x;
    const int batch = quotient_by(MOST_SUMS, job->runs);
    NOT_UNROLLED for (int first = 0; first < listed; first += batch) {
        const int taken = min(batch, listed - first);
        NOT_UNROLLED for (int task = item; task < taken * runs; task += GROUP) {
            int doubt = task;
            const int run_index = take_remainder(&doubt, job->runs);
            sums[task] = sum_of_run(job, doubt_at(job, first + doubt), run_index);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        NOT_UNROLLED for (int doubt = item; doubt < taken; doubt += GROUP) {
            float total = 0.0f;
            for (int i = 0; i < runs; i++) total += sums[doubt * runs + i];
            store_total(job, doubt_at(job, first + doubt), total);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
}
