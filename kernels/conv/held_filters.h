/* The epilogue of an item that keeps the same four filters for many pixels. Thin layers have so few
 * products that the stage is most of their work, so all that it can do once is done here.
 *
 * A fixed-point stage that scales down is one product, one sum and one shift, even if it rounds
 * twice: the first rounding's half and the second's go into the same addend. The host defines
 * RELU if the clamp begins at the zero point, so that no negative value needs its rounding.
 *
 * With WIDE_SUMS, x holds int16 codes, A is the type of their planes, and the sums come without
 * the bias. */
#pragma once
#include "conv/words.h"
#include "epilogue/epilogue.h"
#include "epilogue/fused_sum_words.h"

#ifdef WIDE_SUMS
#include "epilogue/wide_sums.h"
#define CODE_SIZE 2
#define x_zero_point_of(zero_point) value_at_short(zero_point, 0)
#else
#define CODE_SIZE 1
#define x_zero_point_of(zero_point) VALUE_AT(STORED(A))(zero_point, 0)
#endif

/* A word full of one of x's codes. */
INLINE uint repeated_code(int code) {
    return CODE_SIZE == 2 ? (uint)(code & 0xffff) * 0x10001u : repeated(code);
}

#define ZERO_POINTS PARAMETER(x_zero_point), PARAMETER(w_zero_point)

#if defined(REQUANTIZE) && !JOIN(REQUANTIZE, _takes_floats) && defined(BYTES) && CODE_SIZE == 1
#define IN_ONE_SHIFT
#ifdef ROUNDS_TWICE
#define FIRST_HALF (1 << 30)
#else
#define FIRST_HALF 0
#endif
#endif

/* A vector of results. A compiler may give each byte of one a register, so those are a word. */
#ifdef BYTES
typedef uint held_results;
INLINE uint held_form(results codes) {
    const uint4 each = convert_uint4(codes);
    return joined_bytes(each.x, each.y, each.z, each.w);
}
#else
typedef results held_results;
#define held_form
#endif

typedef struct {
    int first, count; /* `count` are left in the row */
    int row_size;     /* of the result, in bytes */
    uintv bias;
#ifdef IN_ONE_SHIFT
    bool scales_down;
    int multiplier[LANES], shift[LANES];
    int2 addend[LANES];
#else
    column_terms columns;
#endif
} held_filters;

INLINE void hold_filters(held_filters *held, const epilogue *stage, int first, int filters) {
    const int count = RAGGED ? filters - first : LANES;
    const column_terms columns = load_column_terms(stage, 0, first, 0, count);
    held->first = first, held->count = count;
    held->row_size = filters * (int)sizeof(STORED(RESULT));
    held->bias = CODE_SIZE == 1 ? columns.bias : (uintv)(0);
#ifdef IN_ONE_SHIFT
    VSTORE(columns.scale.multiplier, 0, held->multiplier);
    VSTORE(~columns.scale.shift, 0, held->shift);
    held->scales_down = true;
    FOR_EACH_LANE (lane) held->scales_down &= held->shift[lane] >= 0 || lane >= count;
    FOR_EACH_LANE (lane) {
        if (!held->scales_down) held->multiplier[lane] = 1 << 30;
        if (!held->scales_down || lane >= count) held->shift[lane] = 0;
        const long addend = (1L << 31 << held->shift[lane]) + FIRST_HALF;
        held->addend[lane] = (int2)((int)addend, (int)(addend >> 32));
    }
#else
    held->columns = columns;
    held->columns.bias = 0;
#endif
}

INLINE intv load_w_zero_points(parameter zero_points, const held_filters *held) {
    if (!W_ZERO_POINTS) return 0;
    return CONVERT(int)(VALUES_AT(STORED(B))(zero_points, held->first, held->count));
}

#ifdef BYTES
/* Adds a code to each byte, where every sum is a code too. With the sign bits flipped, none carries
 * into the next. The word may be a sum of shifted values that are negative. */
INLINE uint added_to_bytes(uint word, int code) {
    const uint sign = IS_SIGNED(RESULT) ? 128 : 0;
    return (word + (uint)(code + sign) * ONES) ^ sign * ONES;
}
#endif

#ifdef HALF_EVEN_BYTES
/* Of sums times their scales. */
INLINE uint word_of_floats(const epilogue *stage, floatv floats) {
    const int zero_point = stage->codes.x, low = stage->codes.y, high = stage->codes.z;
    const float least = (float)(low - zero_point), most = (float)(high - zero_point);
#if defined(ON_AMPERE) && RELU
    return added_to_bytes(cvt_rni_pack_sat_u8(fmin(floats, (floatv)(most))), zero_point);
#else
    const uint4 steps = as_uint4(nearest_even(clamp_floats(floats, least, most)));
    return added_to_bytes(steps.x + (steps.y << 8) + (steps.z << 16) + (steps.w << 24), zero_point);
#endif
}
#endif

#ifdef IN_ONE_SHIFT
INLINE uint in_one_shift(const epilogue *stage, const held_filters *held, intv sums) {
    const int zero_point = stage->codes.x, low = stage->codes.y, high = stage->codes.z;
    int above_low[LANES];
    VSTORE(sums, 0, above_low);
    FOR_EACH_LANE (lane) {
        const int sum = above_low[lane];
        int2 addend = held->addend[lane];
#if JOIN(REQUANTIZE, _is_twofold) == 1 && !RELU
        addend.y += (sum & ~addend.x) >> 31; /* less 2**31 if the sum is negative */
        addend.x ^= sum & INT_MIN;
#endif
        const int top = upper_half(sum, held->multiplier[lane], addend);
        above_low[lane] =
            min((top >> held->shift[lane]) + (RELU ? 0 : zero_point - low), high - low);
    }
#ifdef ON_AMPERE
    return added_to_bytes(cvt_pack_sat_u8(above_low[0], above_low[1], above_low[2], above_low[3]),
                          low);
#else
    return as_uint(CONVERT(STORED(RESULT))(max(VLOAD(0, above_low), (intv)(0)) + low));
#endif
}
#endif

/* The sums of PIXELS pixels that are `apart` rows of the result from each other, with their biases
 * and zero points applied. Those from row `end` on do not exist. */
typedef struct {
    intv sums[PIXELS];
#ifdef WIDE_SUMS
    intv high[PIXELS]; /* each counts 256 times */
#endif
    int row, end, apart;
} held_pixels;

INLINE bool has_pixel(const held_pixels *pixels, int i) {
    return i * pixels->apart < pixels->end - pixels->row;
}

#ifdef IN_ONE_SHIFT
/* The rare filters that scale up are rounded ahead, and leave a quarter to be taken. So that this
 * holds no registers and little code, the terms are loaded anew and the pixels move past one place.
 */
INLINE void round_ahead(const epilogue *stage, const held_filters *held, intv sums[PIXELS]) {
    NOT_UNROLLED for (int turn = 0; turn < PIXELS; turn++) {
        const column_terms columns = load_column_terms(stage, 0, held->first, 0, held->count);
        const intv rounded = REQUANTIZE(sums[0], columns.scale);
        UNROLLED for (int i = 1; i < PIXELS; i++)
            sums[i - 1] = sums[i];
        sums[PIXELS - 1] = 4 * rounded;
    }
}
#endif

#ifdef QUICK_SUMS
/* For the rare filters with no shortcut. It spares registers and code as `round_ahead` does. */
INLINE void stage_in_turns(held_results values[PIXELS], const epilogue *stage,
                           const held_filters *held, held_pixels *pixels) {
    const row_terms no_terms = {0};
    NOT_UNROLLED for (int turn = 0; turn < PIXELS; turn++) {
        const column_terms columns = load_column_terms(stage, 0, held->first, 0, held->count);
        const longv sums = joined_planes(pixels->high[0], pixels->sums[0]);
        UNROLLED for (int i = 1; i < PIXELS; i++) {
            pixels->high[i - 1] = pixels->high[i], pixels->sums[i - 1] = pixels->sums[i];
            values[i - 1] = values[i];
        }
        values[PIXELS - 1] = held_form(wide_results_of(stage, &no_terms, &columns, sums));
    }
}
#endif

INLINE void stage_pixels(held_results values[PIXELS], const epilogue *stage,
                         const held_filters *held, held_pixels *pixels) {
#ifdef IN_ONE_SHIFT
    if (!held->scales_down) round_ahead(stage, held, pixels->sums);
    UNROLLED for (int i = 0; i < PIXELS; i++)
        values[i] = in_one_shift(stage, held, pixels->sums[i]);
#elif defined(QUICK_SUMS)
    const quick_terms *quick = &held->columns.quick;
    if (!all_hold(quick)) {
        stage_in_turns(values, stage, held, pixels);
        return;
    }
    UNROLLED for (int i = 0; i < PIXELS; i++)
        values[i] = held_form(CONVERT(STORED(RESULT))(
            quick_codes(quick, pixels->high[i], pixels->sums[i], stage->spare_bits, stage->codes)));
#elif defined(HALF_EVEN_BYTES)
    UNROLLED for (int i = 0; i < PIXELS; i++)
        values[i] =
            word_of_floats(stage, CONVERT(float)(pixels->sums[i]) * held->columns.scale.as_float32);
#else
    UNROLLED for (int i = 0; i < PIXELS; i++) {
        const int row = has_pixel(pixels, i) ? pixels->row + i * pixels->apart : 0;
        const row_terms terms = load_row_terms(stage, row, 0);
#ifdef WIDE_SUMS
        const longv sums = joined_planes(pixels->high[i], pixels->sums[i]);
        values[i] = held_form(wide_results_of(stage, &terms, &held->columns, sums));
#else
        values[i] =
            held_form(results_of(stage, &terms, &held->columns, pixels->sums[i], held->count));
#endif
    }
#endif
}

/* Unless they are RAGGED, the rows of the result and the residual are whole, aligned vectors. */
INLINE void load_residual(held_results residual[PIXELS], const epilogue *stage,
                          const held_filters *held, const held_pixels *pixels) {
#ifdef RESIDUAL
    __global const uchar *first =
        STEPPED(stage->post.residual + held->first, pixels->row, held->row_size);
    UNROLLED for (int i = 0; i < PIXELS; i++) {
        __global const uchar *at = STEPPED(first, i * pixels->apart, held->row_size);
        residual[i] = 0;
        if (!has_pixel(pixels, i)) continue;
        residual[i] = RAGGED ? held_form(AS(STORED(RESULT))(read_uchar(at, held->count)))
                             : *(__global const held_results *)at;
    }
#endif
}

#ifdef RESIDUAL
INLINE uint with_residual_word(const epilogue *stage, uint codes, uint residual) {
    if (FUSES_WORDS) return fused_word(&stage->post.rule, floats_of_codes(codes), residual);
    return held_form(
        with_residual(&stage->post, AS(STORED(RESULT))(codes), AS(STORED(RESULT))(residual)));
}
#else
#define with_residual_word(stage, codes, residual) (codes)
#endif

/* A post-op's table, by a code's byte. Local memory needs no 64-bit address for each code. The
 * whole group must call this. */
#ifdef LOOKUP
#define LOOKUP_SIZE 256
INLINE void hold_lookup(__local uchar *lookup, const epilogue *stage) {
    for (int code = (int)get_local_id(0); code < LOOKUP_SIZE; code += GROUP)
        lookup[code] = stage->post.table[code ^ 128 * IS_SIGNED(RESULT)];
    barrier(CLK_LOCAL_MEM_FENCE);
}
#else
#define LOOKUP_SIZE 1
#define hold_lookup(lookup, stage)
#endif

INLINE void finish_pixels(const epilogue *stage, const held_filters *held,
                          __local const uchar *lookup, held_pixels *pixels) {
    held_results values[PIXELS] = {0}, residual[PIXELS] = {0};
    load_residual(residual, stage, held, pixels);
    stage_pixels(values, stage, held, pixels);
    __global uchar *first = STEPPED(stage->result + held->first, pixels->row, held->row_size);
    UNROLLED for (int i = 0; i < PIXELS; i++) {
        values[i] = with_residual_word(stage, values[i], residual[i]);
#ifdef LOOKUP
        const uint4 at_codes = convert_uint4(as_uchar4(values[i]));
        values[i] = joined_bytes(lookup[at_codes.x], lookup[at_codes.y], lookup[at_codes.z],
                                 lookup[at_codes.w]);
#endif
        __global uchar *at = STEPPED(first, i * pixels->apart, held->row_size);
        if (!has_pixel(pixels, i)) continue;
        if (RAGGED) {
            WRITE(STORED(RESULT))((__global STORED(RESULT) *)at, held->count,
                                  AS(STORED(RESULT))(values[i]));
        } else {
            *(__global held_results *)at = values[i];
        }
    }
}
