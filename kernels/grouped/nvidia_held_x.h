/* How nvidia_gemv.h brings its rows of x to shared memory. A team of warps takes each row.
 *
 * If X is int8, FLOAT values become codes on the way, exactly as in quantize/rows.cl. With
 * FIXED_SCALE, the stage's row scale is the static one. With X_TERMS of 2, they become terms.
 * Otherwise they are copied as they are, asynchronously. */
#pragma once
#include "grouped/nvidia_fragments.h"

#define CONVERTS_X (X_IS(dtype_int8) || X_TERMS == 2)
#define TEAMS (TILE_ROWS / X_TERMS)
#define TEAM (GROUP / TEAMS)

/* The vectors of 16 bytes of x that meet a lane's 16 bytes of weights. */
#define LANE_VECTORS (8 / FIELD_BITS * X_SIZE)

/* Ahead of the rows lie each warp's amax, and then each row's scale. */
#define HELD_X_HEAD 256
#define ROW_SCALES 128

/* In bytes, of a row's nth vector. The swizzle keeps eight lanes in different banks. */
INLINE uint held_place(uint nth) { return (nth ^ nth / 8 % LANE_VECTORS) * 16; }

INLINE int team_id(void) { return TEAMS == 1 ? 0 : (int)get_local_id(0) / TEAM; }
INLINE int member_id(void) { return (int)get_local_id(0) % TEAM; }

INLINE __global const uchar *row_of_team(const grouped_product *job, int first_row) {
    const int row = min(first_row / X_TERMS + team_id(), job->rows / X_TERMS - 1);
    return (__global const uchar *)(job->x + row * job->x_pitch);
}

INLINE void prefetch_divisors(const grouped_product *job, __global const float *smoothing) {
    const int k = 32 * (int)get_local_id(0);
    if (CONVERTS_X && smoothing && get_group_id(0) == 0 && k < job->depth)
        prefetch_global_l2(smoothing + k);
}

INLINE float held_row_scale(uint shared, int row) {
    return X_IS(dtype_int8) ? *SHARED_AT(float, shared + ROW_SCALES + 4 * row) : 1.0f;
}

#if CONVERTS_X
#define FLOAT_VECTORS ((int)sizeof(STORED(FLOAT)) / 2)
#define BATCH (SMOOTHS ? 2 : 4 / FLOAT_VECTORS) /* of loads that are under way together */

typedef struct {
    union {
        uint4 vectors[FLOAT_VECTORS];
        VECTOR(STORED(FLOAT)) pairs[4];
    } stored;
    uint4 divisors[2];
} eight_floats;

typedef struct {
    __global const STORED(FLOAT) *floats;
    __global const float *divisors;
    int depth, padded_depth;
} input_row;

/* The item's first batch stays in registers. Later ones are read for each pass. */
typedef struct {
    input_row row;
    eight_floats first_batch[BATCH];
} arriving_x;

/* Runs `use` for each of the item's runs of eight values, which it calls `eight`, from `k` on. */
#define FOR_EACH_EIGHT(eight, k, x, use) \
    eight_floats batch[BATCH]; \
    UNROLLED for (int nth = 0; nth < BATCH; nth++) \
        batch[nth] = x->first_batch[nth]; \
    NOT_UNROLLED for (int first = 8 * member_id();;) { \
        UNROLLED for (int nth = 0; nth < BATCH; nth++) { \
            const int k = first + nth * 8 * TEAM; \
            const eight_floats eight = batch[nth]; \
            if (k < x->row.padded_depth) use; \
        } \
        first += BATCH * 8 * TEAM; \
        if (first >= x->row.padded_depth) break; \
        load_batch(batch, x->row, first); \
    }

INLINE void load_batch(eight_floats batch[BATCH], input_row row, int first) {
    UNROLLED for (int nth = 0; nth < BATCH; nth++) {
        const int k = first + nth * 8 * TEAM;
        const bool exists = k < row.depth;
        UNROLLED for (int i = 0; i < FLOAT_VECTORS; i++)
            batch[nth].stored.vectors[i] =
                ld_global_if((ulong)(row.floats + k) + 16 * i, exists, 16);
        UNROLLED for (int i = 0; i < 2 * SMOOTHS; i++)
            batch[nth].divisors[i] = ld_global_if((ulong)(row.divisors + k + 4 * i), exists, 16);
    }
}

INLINE arriving_x request_x(const grouped_product *job, __global const float *smoothing,
                            int first_row, uint pitch) {
    arriving_x x = {{(__global const STORED(FLOAT) *)row_of_team(job, first_row), smoothing,
                     job->depth, pitch / X_SIZE}};
    load_batch(x.first_batch, x.row, 8 * member_id());
    return x;
}

INLINE float2 pair_of(eight_floats eight, int pair, input_row row, int k) {
    const float2 floats = WIDEN(FLOAT)(eight.stored.pairs[pair]);
    if (!SMOOTHS || k >= row.depth) return floats;
    const uint4 divisors = eight.divisors[pair / 2];
    return divide_lanes(floats, as_float2(pair % 2 ? divisors.hi : divisors.lo));
}
#endif

#if X_IS(dtype_int8)
#define ROUND round_half_even
#include "quantize/division.h"

/* Magnitudes order as their bits do, with infinity and then NaN on top. */
INLINE uint amax_of(eight_floats eight, input_row row, int k) {
    uint2 most = 0;
    UNROLLED for (int pair = 0; pair < 4; pair++)
        most = max(most, as_uint2(pair_of(eight, pair, row, k)) & ~SIGN_BIT);
    return max(most.x, most.y);
}

/* The whole group must call it. */
INLINE float scale_of_row(const arriving_x *x, uint shared) {
    uint most = 0;
    FOR_EACH_EIGHT(eight, k, x, most = max(most, amax_of(eight, x->row, k)));
    most = redux_max(most);
    if (lane_id() == 0) *SHARED_AT(uint, shared + 4 * warp_id()) = most;
    barrier(CLK_LOCAL_MEM_FENCE);
    const int warp = team_id() * (TEAM / 32) + lane_id() % (TEAM / 32);
    return divide(as_float(redux_max(*SHARED_AT(uint, shared + 4 * warp))), 127.0f);
}

INLINE uint2 codes_of(eight_floats eight, input_row row, int k, divisor scale, bool is_near) {
    const float by = scale.value.x;
    const int high = FIXED_SCALE || (by > 0.0f && as_uint(by) < INFINITY_BITS) ? 127 : 0;
    uint pairs[4];
    UNROLLED for (int pair = 0; pair < 4; pair++) {
        const float2 floats = pair_of(eight, pair, row, k);
        const int2 codes = is_near ? ROUND_NEAR(near_quotient(floats, scale))
                                   : clamp_codes(ROUND(divide_lanes(floats, scale.value)),
                                                 FIXED_SCALE ? -128 : -high, high);
        pairs[pair] = prmt(codes.x, codes.y, 0x40);
    }
    return (uint2)(prmt(pairs[0], pairs[1], 0x5410), prmt(pairs[2], pairs[3], 0x5410));
}

INLINE void hold_codes(const arriving_x *x, uint held, divisor scale, bool is_near) {
    FOR_EACH_EIGHT(eight, k, x,
                   *SHARED_AT(uint2, held + held_place((uint)k / 16) + (uint)k % 16) =
                       codes_of(eight, x->row, k, scale, is_near));
}

INLINE void hold_x(const grouped_product *job, __global const float *smoothing, int first_row,
                   uint shared, uint pitch) {
    const arriving_x x = request_x(job, smoothing, first_row, pitch);
    const uint held = shared + HELD_X_HEAD + team_id() * pitch;
    const float scale =
        FIXED_SCALE ? value_at_float(job->stage.row_scale, 0) : scale_of_row(&x, shared);
    if (member_id() == 0) *SHARED_AT(float, shared + ROW_SCALES + 4 * team_id()) = scale;
    if (!FIXED_SCALE && is_moderate(scale)) {
        hold_codes(&x, held, divisor_of(scale), true);
    } else {
        hold_codes(&x, held, divisor_of(scale), false);
    }
}
#elif X_TERMS == 2
#include "grouped/splitting.h"

INLINE void hold_terms(eight_floats eight, input_row row, int k, uint held, uint pitch) {
    uint high[4], low[4];
    UNROLLED for (int pair = 0; pair < 4; pair++) {
        const two_terms terms = terms_of(pair_of(eight, pair, row, k));
        high[pair] = as_uint(terms.high);
        low[pair] = as_uint(terms.low);
    }
    *SHARED_AT(uint4, held + held_place((uint)k / 8)) = vload4(0, high);
    *SHARED_AT(uint4, held + pitch + held_place((uint)k / 8)) = vload4(0, low);
}

INLINE void hold_x(const grouped_product *job, __global const float *smoothing, int first_row,
                   uint shared, uint pitch) {
    const arriving_x x = request_x(job, smoothing, first_row, pitch);
    const uint held = shared + HELD_X_HEAD + 2 * team_id() * pitch;
    FOR_EACH_EIGHT(eight, k, (&x), hold_terms(eight, x.row, k, held, pitch));
}
#else
INLINE void hold_x(const grouped_product *job, __global const float *smoothing, int first_row,
                   uint shared, uint pitch) {
    __global const uchar *row = row_of_team(job, first_row);
    const uint held = shared + HELD_X_HEAD + team_id() * pitch;
    NOT_UNROLLED for (uint nth = member_id(); nth < pitch / 16; nth += TEAM) {
        const bool exists = 8 * nth < job->depth;
        cp_async_16(held + held_place(nth), exists ? row + 16 * nth : row, exists);
    }
    cp_async_commit_group();
}
#endif
