/* conv/settle_ties.cl for filters of one tap on Hopper. It makes the estimates itself, from the
 * codes that it holds anyway, so x is read once and no estimate is stored.
 *
 * A warp multiplies a block of 32 filters by 64 places, 64 terms to a step. The filters are the
 * instruction's rows, and `fragments` has them as its registers do. Any order of k serves, so a
 * lane takes 16 neighbouring codes for two instructions. It ends with 4 neighbouring filters of 16
 * places.
 *
 * An estimate is a float from 0 to 1 over the codes' range, since that clamp costs nothing. */
#define WEIGHTS_AHEAD 2
#include "conv/settling.h"

#include "arch/nvidia/ampere.h"
#include "arch/nvidia/large_shared.h"

#define FORM "m16n8k32.row.col.s32.s8" PTX_SIGN(CODE) "8.s32"
#define STEPS ((CHANNELS + 63) / 64)
#define DOWN (PLACES / 64)

/* All at once, since a load that follows the copies would wait for them. Places beyond the last
 * repeat it. */
INLINE void find_origins(__local ulong *origins, __global const uchar *images, int image_size,
                         __global const int *starts, int4 start_count, int first, int places) {
    UNROLLED for (int top = 0; top < PLACES; top += GROUP) {
        const int place = top + (int)get_local_id(0);
        int image = first + min(place, places - 1);
        const uint start = (uint)starts[take_remainder(&image, start_count)];
        const uint offset = min(start, (uint)(image_size - CHANNELS)) & ~15u;
        if (place < PLACES) origins[place] = (ulong)STEPPED(images, image, image_size) + offset;
    }
}

/* Four lanes share a place. Chunks beyond the last are zeros. */
INLINE void request_places(const tile *job, __local const ulong *origins, uint staged) {
    const int own = (int)((uint)get_local_id(0) / 4), within = lane_id() % 4 * 16;
    UNROLLED for (int top = 0; top < PLACES; top += GROUP / 4) {
        if (GROUP / 4 > PLACES && own >= PLACES) continue;
        __global const uchar *codes = (__global const uchar *)origins[top + own] + within;
        const uint to = staged + (top + own) * PITCH + within;
        UNROLLED for (int term = 0; term < RUNS * 16 << CHUNKS_LOG2; term += 64) {
            const bool exists = term + 64 <= CHANNELS || term + within < CHANNELS;
            cp_async_16(to + staged_at(job, term), exists ? codes + term : codes - within, exists);
        }
    }
}

INLINE void find_norms(const tile *job, __local float *norms) {
    const int within = lane_id() % 4 * 16, zero_point = job->codings.y;
    NOT_UNROLLED for (int place = (int)((uint)get_local_id(0) / 4); place < PLACES;
                      place += GROUP / 4) {
        __local const uchar *row = job->staged + place * PITCH + within;
        int2 sums = 0;
        UNROLLED for (int term = 0; term < CHANNELS; term += 64) {
            const uint4 chunk = *(__local const uint4 *)(row + staged_at(job, term));
            if (term + 64 <= CHANNELS || term + within < CHANNELS)
                sums = with_moments(sums, chunk ^ job->staged_flips);
        }
        uint squares = (uint)(sums.x - 2 * zero_point * sums.y);
        squares += shfl_bfly(squares, 1);
        squares += shfl_bfly(squares, 2);
        norms[place] = native_sqrt((float)((int)squares + CHANNELS * zero_point * zero_point));
    }
}

INLINE void multiply(int sums[8][8], const tile *job, uint block, __global const uint4 *fragments) {
    const uint own = block + lane_id() / 4 * PITCH + lane_id() % 4 * 16;
    NOT_UNROLLED for (int step = 0; step < STEPS; step++) {
        uint4 w[4];
        UNROLLED for (int i = 0; i < 4; i++)
            w[i] = fragments[128 * step + 32 * i];
        const uint codes = own + staged_at(job, 64 * step);
        UNROLLED for (int eight = 0; eight < 8; eight++) {
            const int4 x = ld_shared_v4(codes + 8 * eight * PITCH);
            int *low = sums[eight], *high = sums[eight] + 4;
            MMA_SYNC(FORM, "+r", low, w[0], x.lo);
            MMA_SYNC(FORM, "+r", high, w[1], x.lo);
            MMA_SYNC(FORM, "+r", low, w[2], x.hi);
            MMA_SYNC(FORM, "+r", high, w[3], x.hi);
        }
    }
}

/* Stores the codes of a lane's 8 places from `eight` on, and gives a bit for each in doubt. A stage
 * is a factor, an addend, the margin's slope, and a half less its base. */
INLINE uint finish_half(const tile *job, int sums[8][8], int eight, const float4 stages[4],
                        __local const float *norms, __global uchar *corner, int left) {
    const float addend = ROUNDING_ADDEND + (float)job->codings.z; /* which flips the sign bit */
    uint doubts = 0;
    UNROLLED for (int row = 0; row < 8; row++) {
        const int down = 8 * (eight + row / 2) + row % 2;
        const float norm = norms[down];
        uint codes[4];
        UNROLLED for (int i = 0; i < 4; i++) {
            const float sum = (float)sums[eight + row / 2][2 * i + row % 2];
            const float estimate = fma_sat(sum, stages[i].x, stages[i].y);
            const float rounded = fma(estimate, 255.0f, addend);
            const float apart = fabs(fma(estimate, 255.0f, addend - rounded));
            doubts = add_if_greater(doubts, 1u << (4 * row + i), fma(stages[i].z, norm, apart),
                                    stages[i].w);
            codes[i] = as_uint(rounded);
        }
        st_global_if(STEPPED(corner, down, job->filter_count.x), down < left,
                     joined_bytes(codes[0], codes[1], codes[2], codes[3]));
    }
    return doubts;
}

/* `shares` of the work-groups have the same places, and each has up to `share` blocks. */
KERNEL run(INPUT(uchar, x), INPUT(int, starts), INPUT(uchar, w), INPUT(float, filters),
           INPUT(uchar, fragments), INPUT(float, stages), OUTPUT(uchar, results), long place_count,
           long image_size, long share, int4 shares, int4 start_count, int4 filter_count, int4 runs,
           int4 codings, float2 scales) {
    KEEP_GROUPS_RESIDENT(RESIDENT);
    uint staged;
    DECLARE_LARGE_SHARED(staged, PLACES * PITCH);
    __local ulong origins[PLACES];
    __local float norms[PLACES], run_sums[MOST_SUMS];
    __local int doubts[MOST_DOUBTS], doubt_count;
    int own_tile = (int)OWN_TILE;
    const int first_block = take_remainder(&own_tile, shares) * (int)share;
    const int blocks = min((int)share, filter_count.x / 32 - first_block);
    const int first_place = own_tile * PLACES, places = min(PLACES, (int)place_count - first_place);
    const tile job = {
        .results = TENSOR(results) + (long)first_place * filter_count.x,
        .w = TENSOR(w),
        .filters = TENSOR(filters),
        .staged = SHARED_AT(uchar, staged),
        .doubts = doubts,
        .doubt_count = &doubt_count,
        .filter_count = filter_count,
        .runs = (int4)(RUNS, runs.yzw),
        .pitch = PITCH,
        .chunks_log2 = CHUNKS_LOG2,
        .taps = 1,
        .channels = CHANNELS,
        .places = places,
        .first_filter = 32 * first_block,
        .own_filters = 32 * blocks,
        .codings = codings,
        .scales = scales,
        .staged_flips = repeated(128 * IS_SIGNED(CODE)),
    };
    if (get_local_id(0) == 0) doubt_count = 0;
    griddepcontrol_wait_and_launch();
    find_origins(origins, TENSOR(x), (int)image_size, TENSOR(starts), start_count, first_place,
                 places);
    barrier(CLK_LOCAL_MEM_FENCE);
    request_places(&job, origins, staged);
    cp_async_wait_all();
    barrier(CLK_LOCAL_MEM_FENCE);
    find_norms(&job, norms);
    barrier(CLK_LOCAL_MEM_FENCE);

    NOT_UNROLLED for (uint task = warp_id(); task < blocks * DOWN; task += GROUP / 32) {
        const int top = task % DOWN * 64, block = first_block + task / DOWN;
        const int place = top + lane_id() % 4 * 2, filter = 32 * block + lane_id() / 4 * 4;
        int sums[8][8] = {{0}};
        multiply(sums, &job, staged + top * PITCH,
                 (__global const uint4 *)TENSOR(fragments) + block * STEPS * 128 + lane_id());
        float4 stages[4];
        UNROLLED for (int i = 0; i < 4; i++)
            stages[i] = ((__global const float4 *)TENSOR(stages))[filter + i];
        const int corner = place * filter_count.x + filter;
        __global uchar *to = job.results + corner;
        uint upper = finish_half(&job, sums, 0, stages, norms + place, to, places - place);
        uint lower = finish_half(&job, sums, 4, stages, norms + place, to, places - place);
        NOT_UNROLLED while (upper | lower) {
            const uint bit = 31 - clz(upper ? upper : lower);
            const int down = (upper ? 0 : 32) + bit / 8 * 8 + bit / 4 % 2;
            lower ^= upper ? 0 : 1u << bit;
            upper &= ~(1u << bit);
            if (place + down < places) note_doubt(&job, corner + down * filter_count.x + bit % 4);
        }
    }
    settle_doubts(&job, run_sums, (int)get_local_id(0));
}
