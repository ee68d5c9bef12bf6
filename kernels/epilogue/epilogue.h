/* The one way from a sum of raw products to a result: zero points, bias, output stage, post-ops
 * and store.
 *
 * What depends on the row alone or on LANES columns alone is loaded apart, so that a kernel can
 * reuse it across its tile. REQUANTIZE, QUANTIZE_DOWN or ACTIVATE chooses the stage; with none, the
 * result is int32. OFFSETS adds the zero-point terms. Integer sums wrap, so they are unsigned here.
 * With WIDE_SUMS, sums and biases have 64 bits: see wide_sums.h. */
#pragma once
#include "epilogue/activations.h"
#include "epilogue/post_ops.h"
#include "epilogue/quantize_down.h"
#include "epilogue/quick_sums.h"

typedef struct {
    __global STORED(RESULT) *result;
    parameter bias, scale, multiplier, shift, row_scale, float_bias;
    int4 codes; /* zero point, low, high */
    float2 activation;
#ifdef POST_OPS
    post_ops post;
#endif
#ifdef OFFSETS
    parameter a_zero_point, b_zero_point, row_sums, column_sums;
    long b_zero_point_batch_step;
    uint depth;
    bool row_offsets;
#elif defined(WIDE_SUMS)
    parameter a_zero_point, column_sums;
    int a_shift, rows, spare_bits, depth; /* `rows` are a matrix's, and `spare_bits` wrap */
#endif
} epilogue;

/* Unless the zero-point terms differ by row, they join the bias. The host may know in advance. */
#ifndef ROW_OFFSETS
#define ROW_OFFSETS (stage->row_offsets)
#endif

#ifdef OFFSETS
#define OFFSET_PARAMETERS \
    , PARAMETER(a_zero_point), PARAMETER(b_zero_point), PARAMETER(row_sums), \
        PARAMETER(column_sums), long b_zero_point_batch_step, int2 depth_and_row_offsets
#define OFFSET_VALUES \
    PARAMETER_OF(a_zero_point), PARAMETER_OF(b_zero_point), PARAMETER_OF(row_sums), \
        PARAMETER_OF(column_sums), b_zero_point_batch_step, (uint)depth_and_row_offsets.x, \
        depth_and_row_offsets.y
#elif defined(WIDE_SUMS)
#define OFFSET_PARAMETERS , PARAMETER(a_zero_point), PARAMETER(column_sums), int4 wide
#define OFFSET_VALUES \
    PARAMETER_OF(a_zero_point), PARAMETER_OF(column_sums), wide.x, wide.y, wide.z, wide.w
#else
#define OFFSET_PARAMETERS
#define OFFSET_VALUES
#endif

#define EPILOGUE \
    OUTPUT(STORED(RESULT), result), PARAMETER(bias), PARAMETER(scale), PARAMETER(multiplier), \
        PARAMETER(shift), PARAMETER(row_scale), PARAMETER(float_bias), int4 stage_codes, \
        float2 activation POST_OP_PARAMETERS OFFSET_PARAMETERS
#define THIS_EPILOGUE \
    {TENSOR(result), \
     PARAMETER_OF(bias), \
     PARAMETER_OF(scale), \
     PARAMETER_OF(multiplier), \
     PARAMETER_OF(shift), \
     PARAMETER_OF(row_scale), \
     PARAMETER_OF(float_bias), \
     stage_codes, \
     activation, \
     POST_OP_VALUES OFFSET_VALUES}

typedef struct {
    uint zero_point;  /* a's, as the kernel saw it */
    uint centred_sum; /* of a's row less its zero point */
    float scale;
} row_terms;

typedef struct {
    uintv bias;
#if defined(REQUANTIZE) || defined(QUANTIZE_DOWN)
    scales scale;
#elif defined(ACTIVATE)
    floatv scale, float_bias;
#endif
#ifdef OFFSETS
    uintv sum, zero_point;
#elif defined(WIDE_SUMS)
    VECTOR(ulong) wide_bias; /* `bias` is its low half */
#if ON_CPU
    intv coarse_bias; /* in steps of 2**16, and cut off */
#elif defined(QUICK_SUMS)
    quick_terms quick;
#endif
#endif
} column_terms;

/* Rows count through all batches: of the result, and of a. */
INLINE row_terms load_row_terms(const epilogue *stage, long row, long a_row) {
    row_terms terms = {0, 0, 0.0f};
#ifdef OFFSETS
    if (ROW_OFFSETS) {
        const int zero_point = VALUE_AT(STORED(A))(stage->a_zero_point, row);
        terms.zero_point = (uint)(zero_point + A_SHIFT);
        terms.centred_sum =
            (uint)value_at_int(stage->row_sums, a_row) - stage->depth * (uint)zero_point;
    }
#endif
#ifdef ACTIVATE
    terms.scale = value_at_float(stage->row_scale, row);
#endif
    return terms;
}

/* `b_column` counts through b's batches. `count` columns, at least one, are left in the row. */
INLINE column_terms load_column_terms(const epilogue *stage, long batch, long column, long b_column,
                                      long count) {
    column_terms terms;
#ifdef WIDE_SUMS
    const long zero_point = value_at_short(stage->a_zero_point, 0) + stage->a_shift;
    const longv sum = CONVERT(long)(values_at_int(stage->column_sums, b_column, count));
    terms.wide_bias =
        AS(ulong)(values_at_long(stage->bias, column, count)) - AS(ulong)(zero_point * sum);
    terms.bias = CONVERT(uint)(terms.wide_bias);
#if ON_CPU
    terms.coarse_bias =
        CONVERT(int)(clamp(AS(long)(terms.wide_bias) >> 16, (longv)(-(1 << 30)), (longv)(1 << 30)));
#endif
#else
    terms.bias = AS(uint)(values_at_int(stage->bias, column, count));
#endif
#ifdef OFFSETS
    terms.sum = AS(uint)(values_at_int(stage->column_sums, b_column, count));
    terms.zero_point = 0;
    if (ROW_OFFSETS) {
        const long index = batch * stage->b_zero_point_batch_step + column;
        terms.zero_point =
            AS(uint)(CONVERT(int)(VALUES_AT(STORED(B))(stage->b_zero_point, index, count)));
    } else {
        terms.bias -= (uint)(VALUE_AT(STORED(A))(stage->a_zero_point, 0) + A_SHIFT) * terms.sum;
    }
#endif
#if defined(REQUANTIZE)
    terms.scale = load_scales(stage->scale, stage->multiplier, stage->shift, column, count);
#elif defined(QUANTIZE_DOWN)
    terms.scale = load_raw_scales(stage->scale, stage->multiplier, stage->shift, column, count);
#elif defined(ACTIVATE)
    terms.scale = values_at_float(stage->scale, column, count);
    terms.float_bias = values_at_float(stage->float_bias, column, count);
#endif
#ifdef QUICK_SUMS
    terms.quick =
        quick_terms_of(AS(long)(terms.wide_bias), terms.scale, stage->depth, stage->spare_bits);
#endif
    return terms;
}

/* Whether the stage makes 8-bit codes by rounding a float to even, which some kernels do faster. */
#define char_is_a_byte 1
#define uchar_is_a_byte 1
#if defined(REQUANTIZE) && JOIN(REQUANTIZE, _clamps_early) && JOIN(STORED(RESULT), _is_a_byte) && \
    !defined(WIDE_SUMS)
#define HALF_EVEN_BYTES
#endif

#if defined(QUANTIZE_DOWN)
#define CODES_OF(sums, scale, zero_point, low, high) \
    clamp_codes(QUANTIZE_DOWN(sums, scale, zero_point), low, high)
#elif defined(REQUANTIZE) && JOIN(REQUANTIZE, _clamps_early)
#define CODES_OF clamped_half_even
#else
#define CODES_OF(sums, scale, zero_point, low, high) \
    clamp_codes(REQUANTIZE(sums, scale) + (zero_point), low, high)
#endif

#ifdef ACTIVATE
INLINE results dequantized(const epilogue *stage, const row_terms *row, const column_terms *columns,
                           floatv sums) {
    const floatv floats = sums * (row->scale * columns->scale) + columns->float_bias;
    return JOIN(narrow_, RESULT)(ACTIVATE(floats, stage->activation.x, stage->activation.y));
}
#endif

/* What the stage takes. */
INLINE intv centred_sums(const epilogue *stage, const row_terms *row, const column_terms *columns,
                         intv raw) {
    uintv wrapping = AS(uint)(raw) + columns->bias;
#ifdef OFFSETS
    if (ROW_OFFSETS)
        wrapping -= row->zero_point * columns->sum + row->centred_sum * columns->zero_point;
#endif
    return AS(int)(wrapping);
}

/* The stage's results, ahead of any post-ops. `count` columns are left in the row. */
INLINE results results_of(const epilogue *stage, const row_terms *row, const column_terms *columns,
                          intv raw, long count) {
    const intv sums = centred_sums(stage, row, columns, raw);
#if defined(REQUANTIZE) || defined(QUANTIZE_DOWN)
    return CONVERT(STORED(RESULT))(
        CODES_OF(sums, columns->scale, stage->codes.x, stage->codes.y, stage->codes.z));
#elif defined(ACTIVATE)
    return dequantized(stage, row, columns, CONVERT(float)(sums));
#else
    return CONVERT(STORED(RESULT))(sums);
#endif
}

/* The same without OFFSETS. It branches, to take fewer steps where every shift is negative. */
INLINE results results_by_shifts(const epilogue *stage, const row_terms *row,
                                 const column_terms *columns, intv raw, long count) {
#ifdef ROUNDS_TWICE
    if (all_negative(columns->scale.shift)) {
        return scaled_down(AS(int)(AS(uint)(raw) + columns->bias), columns->scale, stage->codes.x,
                           stage->codes.y, stage->codes.z);
    }
#endif
    return results_of(stage, row, columns, raw, count);
}

/* Writes up to LANES of the `count` results from `index` on. */
INLINE void finish(const epilogue *stage, const row_terms *row, const column_terms *columns,
                   intv raw, long index, long count) {
    const results staged = results_of(stage, row, columns, raw, count);
    WRITE(STORED(RESULT))(stage->result + index, count,
                          post_ops_at(&stage->post, staged, index, count));
}
