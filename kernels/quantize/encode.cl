/* A team measures its tile, chooses the block's scale, and writes codes, or with RESULT the floats
 * that they stand for. A GPU's item keeps HELD_VECTORS of each of HELD_TILES tiles in registers.
 * Without those, and for values that need care, the tile is read again from a cache.
 *
 * A block of several tiles takes two launches. MEASURING gathers each block's range, and MEASURED
 * finds it there, or takes the given scale. */
#define SMOOTHS 0
#include "quantize/division.h"
#include "quantize/quick_elements.h"
#include "quantize/scales.h"
#include "quantize/tiles.h"
#include "reduce/amax.h"

enum { WHOLE_BLOCKS, MEASURING, MEASURED };
#ifndef PASS
#define PASS (int)pass
#endif

#ifdef RESULT
#define TO STORED(RESULT)
#define FROM_CODES(codes, b, f) \
    NARROW(RESULT)(scaled(values_of(codes, (b).zero_point, (f).element), b, f))
#define QUICKLY(steps, b, f) \
    NARROW(RESULT)(scaled(quick_values(steps, (b).zero_point, (f).element), b, f))
#else
#define TO uchar
#define FROM_CODES(codes, b, f) CONVERT(uchar)(codes)
#define QUICKLY(steps, b, f) quick_codes(steps, (b).zero_point, (f).element)
#endif

/* compressed-tensors adds a zero point of 0, and so has no -0. */
INLINE floatv shifted(floatv x, block b, format f) {
    if (RANGED) return x - b.offset;
    return f.match == COMPRESSED_TENSORS ? x + 0.0f : x;
}

INLINE VECTOR(TO) written_quickly(floatv x, divisor by, block b, format f) {
    x = shifted(x, b, f);
    return QUICKLY(b.divides ? near_quotient(x, by) : x * b.by, b, f);
}

INLINE VECTOR(TO) written_with_care(floatv x, block b, format f, long index) {
    x = shifted(x, b, f);
    const floatv steps = b.divides ? divide_lanes(x, (floatv)(b.by)) : x * b.by;
    const uintv codes = b.by == b.by ? codes_of(steps, b.zero_point, f.element, index) : (uintv)(0);
    return FROM_CODES(codes, b, f);
}

/* Whether every step is finite, and its quotient exact as far as any element can tell. */
INLINE bool is_ordinary_block(uint2 range, block b, format f) {
    const float amax = as_float(max(range.x, range.y));
    if (!has_quick_form(f.element)) return false;
    if (!b.divides) return amax * b.by < 0x1p100f;
    return b.by > 0x1p-36f && b.by < 0x1p36f && amax < 0x1p64f;
}

INLINE uint2 own_range(__global const STORED(FLOAT) *x, tile t) {
#if RANGED
    uintv below = 0, above = 0;
    FOR_EACH_OWN(at, count, t) {
        const uintv bits = AS(uint)(LOAD_FLOATS(FLOAT, x + at, count));
        below = max(below, bits >= SIGN_BIT ? bits ^ SIGN_BIT : (uintv)(0));
        above = max(above, bits >= SIGN_BIT ? (uintv)(0) : bits);
    }
    return (uint2)(max_of_lanes(below), max_of_lanes(above));
#else
    running_amax found = 0;
    FOR_EACH_OWN(at, count, t) {
        FETCH_EARLY(x + at, AHEAD);
        found = raised_at(found, x, 0, at, count);
    }
    return (uint2)(0, bits_of(found));
#endif
}

INLINE void write_tile(__global const STORED(FLOAT) *x, __global TO *result, tile t, block b,
                       format f, bool quickly) {
    if (quickly) {
        const divisor by = divisor_of(b.by);
        FOR_EACH_OWN(at, count, t)
        WRITE(TO)(result + at, count, written_quickly(LOAD_FLOATS(FLOAT, x + at, count), by, b, f));
    } else {
        FOR_EACH_OWN(at, count, t)
        WRITE(TO)(result + at, count,
                  written_with_care(LOAD_FLOATS(FLOAT, x + at, count), b, f, at));
    }
}

/* What lies in memory besides the values and their codes. Any of it may be null. */
typedef struct {
    int pass;
    __global uchar *scales, *shifts;
    __global uint *ranges;
    float tensor_scale; /* NVFP4's global scale, or the given scale of a whole tensor */
} surroundings;

INLINE uint2 team_range(uint2 own, segment seg, surroundings s, __local uint *scratch) {
    if (s.pass == MEASURED) return own;
    const uint2 range =
        (uint2)(RANGED ? team_max(seg, own.x, scratch + GROUP) : 0, team_max(seg, own.y, scratch));
    if (s.pass == MEASURING && leads(seg)) {
        if (RANGED) atomic_max(s.ranges + 2 * seg.row, range.x);
        atomic_max(s.ranges + 2 * seg.row + 1, range.y);
    }
    return range;
}

INLINE block chosen_block(uint2 range, segment seg, surroundings s, format f) {
    if (s.pass == MEASURED && !s.ranges) return divided_by(s.tensor_scale, f);
    if (s.pass == MEASURED && seg.exists) range = vload2(seg.row, s.ranges);
    return block_for(range, s.tensor_scale, f);
}

INLINE void store_block(block b, segment seg, surroundings s, format f) {
#ifndef RESULT
    if (!leads(seg) || !s.scales || (s.pass == MEASURED && seg.begin)) return;
    const long index = s.pass == MEASURED ? seg.row : seg.index;
    store_scale(s.scales, index, b.scale, f.scale_type);
    if (RANGED && f.rule == ZERO_POINT) s.shifts[index] = (uchar)b.zero_point;
    if (RANGED && f.rule == FLOAT_OFFSET) ((__global float *)s.shifts)[index] = b.offset;
#endif
}

/* Choosing a short tile's scale takes as many instructions as an item's share of its values. So
 * where items can read each other's registers, SHARERS of a team choose one scale each. */
#if defined(ON_AMPERE) && defined(ROW_LENGTH) && GROUP >= 32
#define SHARERS (1 << TEAM_LOG2 < HELD_TILES ? 1 << TEAM_LOG2 : HELD_TILES)
#define FROM_SHARER(nth, value) \
    as_float(shfl_idx(as_int(value), ((int)get_local_id(0) & -SHARERS) + (nth)))
#define FOR_ANY_SHARER vote_any
#else
#define SHARERS 1
#define FROM_SHARER(nth, value) (value)
#define FOR_ANY_SHARER
#endif

INLINE void write_held(const held_floats *held, __global TO *result, own_vectors own, block b,
                       divisor by, int sharer, format f) {
    if (!has_quick_form(f.element)) return;
    b.by = FROM_SHARER(sharer, b.by);
#ifdef RESULT
    b.factor = FROM_SHARER(sharer, b.factor);
#endif
    by.value = b.by;
    if (b.divides) by.reciprocal = FROM_SHARER(sharer, by.reciprocal.x);
    UNROLLED_ON_GPUS for (int i = 0; i < HELD_VECTORS; i++) {
        if (has_vector(own, i))
            PUT(TO)(result + vector_at(own, i),
                    written_quickly(WIDEN(FLOAT)(held[i].lanes), by, b, f), false);
    }
}

#define OR_NULL(name) (name##_buffer ? TENSOR(name) : 0)

KERNEL run(INPUT(STORED(FLOAT), x), OUTPUT(TO, result), OUTPUT(uchar, scales),
           OUTPUT(uchar, shifts), OUTPUT(float, global_scale), OUTPUT(uint, ranges),
           PARAMETER(given_scale), long pass, FORMAT, TILES) {
    __local uint scratch[HELD_TILES][(1 + RANGED) * GROUP];
    surroundings s = {PASS, OR_NULL(scales), TENSOR(shifts), OR_NULL(ranges),
                      value_at_float(PARAMETER_OF(given_scale), 0)};
#if HELD_VECTORS
    tile tiles[HELD_TILES];
    held_floats held[HELD_TILES][HELD_VECTORS];
    UNROLLED_ON_GPUS for (int nth = 0; nth < HELD_TILES; nth++) {
        tiles[nth] = TILE_AT(nth, HELD_TILES);
        const own_vectors own = own_vectors_of(tiles[nth], ONE_ROW);
        UNROLLED_ON_GPUS for (int i = 0; i < HELD_VECTORS; i++) {
            held[nth][i] = HOLD(STORED(FLOAT))(TENSOR(x) + vector_at(own, i), has_vector(own, i));
        }
    }
#endif
#ifdef LOCAL_TABLE
    __local float table[TABLE_ROWS * TABLE_LENGTH];
    for (uint i = (uint)get_local_id(0); i < TABLE_ROWS * LOCAL_TABLE; i += GROUP) {
        const uint at = i / LOCAL_TABLE * TABLE_LENGTH + i % LOCAL_TABLE;
        table[at] = TENSOR(table)[at];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const format f = FORMAT_WITH(table);
#else
    const format f = FORMAT_WITH(TENSOR(table));
#endif
    if (f.rule == TWO_LEVEL && s.pass == WHOLE_BLOCKS) {
        if (s.ranges) s.tensor_scale = global_scale_of(as_float(s.ranges[1]), f);
        if (global_scale_buffer && get_global_id(0) == 0) {
            const bool inverts = f.leaves_out_global && f.match == COMPRESSED_TENSORS;
            *TENSOR(global_scale) = inverts ? divide(1.0f, s.tensor_scale) : s.tensor_scale;
        }
    }
#if HELD_VECTORS
    uint amax[HELD_TILES], own_amax[HELD_TILES / SHARERS] = {0};
    const int turn = (int)get_local_id(0) & (SHARERS - 1);
    UNROLLED_ON_GPUS for (int nth = 0; nth < HELD_TILES; nth++) {
        running_amax found = 0;
        UNROLLED_ON_GPUS for (int i = 0; i < HELD_VECTORS; i++) found =
            raised(found, held[nth][i], 0, LANES);
        amax[nth] = team_range((uint2)(0, bits_of(found)), tiles[nth].seg, s, scratch[nth]).y;
        if (nth % SHARERS == turn) own_amax[nth / SHARERS] = amax[nth];
    }
    if (s.pass == MEASURING) return;
    bool needs_care = false;
    UNROLLED_ON_GPUS for (int first = 0; first < HELD_TILES; first += SHARERS) {
        segment seg = SHARERS == 1 ? tiles[first].seg : TILE_AT(first + turn, HELD_TILES).seg;
        seg.member -= turn;
        const uint2 range = (uint2)(0, own_amax[first / SHARERS]);
        const block b = chosen_block(range, seg, s, f);
        const divisor by = divisor_of(b.by);
        store_block(b, seg, s, f);
        needs_care |= !is_ordinary_block(range, b, f);
        UNROLLED for (int i = 0; i < SHARERS; i++)
            write_held(held[first + i], TENSOR(result), own_vectors_of(tiles[first + i], ONE_ROW),
                       b, by, i, f);
    }
    needs_care = FOR_ANY_SHARER(needs_care);
    /* The amaxes move up, since an index that varies would take them out of the registers. */
    NOT_UNROLLED for (int nth = 0; needs_care && nth < HELD_TILES; nth++) {
        const tile t = TILE_AT(nth, HELD_TILES);
        write_tile(TENSOR(x), TENSOR(result), t, chosen_block((uint2)(0, amax[0]), t.seg, s, f), f,
                   false);
        UNROLLED for (int i = 1; i < HELD_TILES; i++)
            amax[i - 1] = amax[i];
    }
#else
    const int run = GROUP == 1 ? (int)run_length : 1;
    for (int nth = 0; nth < run; nth++) {
        const tile t = TILE_AT(nth, run);
        if (GROUP == 1 && !t.seg.exists) return;
        const uint2 range = team_range(own_range(TENSOR(x), t), t.seg, s, scratch[0]);
        if (s.pass == MEASURING) continue;
        const block b = chosen_block(range, t.seg, s, f);
        store_block(b, t.seg, s, f);
        write_tile(TENSOR(x), TENSOR(result), t, b, f, is_ordinary_block(range, b, f));
    }
#endif
}
