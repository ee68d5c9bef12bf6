/* The one way from a sum of raw products to a result: zero points, bias, output stage, store.
 *
 * What depends on the row alone or on LANES columns alone is loaded apart, so that a kernel can
 * reuse it across its tile. REQUANTIZE, QUANTIZE_DOWN or ACTIVATE chooses the stage; with none, the
 * result is int32. OFFSETS adds the zero-point terms. Integer sums wrap, so they are unsigned here.
 */
#pragma once
#include "stage/activations.h"
#include "stage/quantize_down.h"

typedef struct {
    __global STORED(RESULT) *result;
    parameter bias, scale, multiplier, shift, row_scale, float_bias;
    int4 codes; /* zero point, low, high */
    float2 activation;
#ifdef OFFSETS
    parameter a_zero_point, b_zero_point, row_sums, column_sums;
    long b_zero_point_batch_step;
    uint depth;
#endif
} epilogue;

#ifdef OFFSETS
#define OFFSET_PARAMETERS \
    , PARAMETER(a_zero_point), PARAMETER(b_zero_point), PARAMETER(row_sums), \
        PARAMETER(column_sums), long b_zero_point_batch_step, long true_depth
#define OFFSET_VALUES \
    PARAMETER_OF(a_zero_point), PARAMETER_OF(b_zero_point), PARAMETER_OF(row_sums), \
        PARAMETER_OF(column_sums), b_zero_point_batch_step, (uint)true_depth
#else
#define OFFSET_PARAMETERS
#define OFFSET_VALUES
#endif

#define EPILOGUE \
    OUTPUT(STORED(RESULT), result), PARAMETER(bias), PARAMETER(scale), PARAMETER(multiplier), \
        PARAMETER(shift), PARAMETER(row_scale), PARAMETER(float_bias), int4 stage_codes, \
        float2 activation OFFSET_PARAMETERS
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
     OFFSET_VALUES}

typedef struct {
    uint zero_point;  /* a's, as the kernel saw it */
    uint centred_sum; /* of a's row less its zero point */
    float scale;
} row_terms;

typedef struct {
    uintv bias, sum, zero_point;
    scales scale;
    floatv float_bias;
} column_terms;

/* Rows count through all batches: of the result, and of a. */
INLINE row_terms load_row_terms(const epilogue *stage, long row, long a_row) {
    row_terms terms = {0, 0, 0.0f};
#ifdef OFFSETS
    const int zero_point = VALUE_AT(STORED(A))(stage->a_zero_point, row);
    terms.zero_point = (uint)(zero_point + A_SHIFT);
    terms.centred_sum =
        (uint)value_at_int(stage->row_sums, a_row) - stage->depth * (uint)zero_point;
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
    terms.bias = AS(uint)(values_at_int(stage->bias, column, count));
#ifdef OFFSETS
    const long index = batch * stage->b_zero_point_batch_step + column;
    terms.zero_point =
        AS(uint)(CONVERT(int)(VALUES_AT(STORED(B))(stage->b_zero_point, index, count)));
    terms.sum = AS(uint)(values_at_int(stage->column_sums, b_column, count));
#endif
#if defined(REQUANTIZE)
    terms.scale = load_scales(stage->scale, stage->multiplier, stage->shift, column, count);
#elif defined(QUANTIZE_DOWN)
    terms.scale = load_raw_scales(stage->scale, stage->multiplier, stage->shift, column, count);
#elif defined(ACTIVATE)
    terms.scale.real = values_at_float(stage->scale, column, count);
    terms.float_bias = values_at_float(stage->float_bias, column, count);
#endif
    return terms;
}

#if defined(QUANTIZE_DOWN)
#define CODES_OF(sums, scale, zero_point, low, high) \
    clamp_codes(QUANTIZE_DOWN(sums, scale, zero_point), low, high)
#elif defined(REQUANTIZE) && JOIN(REQUANTIZE, _clamps_early)
#define CODES_OF clamped_half_even
#else
#define CODES_OF(sums, scale, zero_point, low, high) \
    clamp_codes(REQUANTIZE(sums, scale) + (zero_point), low, high)
#endif

/* Writes up to LANES of the `count` results from `index` on. */
INLINE void finish(const epilogue *stage, const row_terms *row, const column_terms *columns,
                   intv raw, long index, long count) {
    uintv wrapping = columns->bias;
#ifdef OFFSETS
    wrapping -= row->zero_point * columns->sum;
#ifndef NO_B_ZERO_POINT
    wrapping -= row->centred_sum * columns->zero_point;
#endif
#endif
    const intv sums = AS(int)(AS(uint)(raw) + wrapping);
#if defined(REQUANTIZE) || defined(QUANTIZE_DOWN)
    STORE_CODES(RESULT, stage->result + index, count,
                CODES_OF(sums, columns->scale, stage->codes.x, stage->codes.y, stage->codes.z));
#elif defined(ACTIVATE)
    const floatv reals =
        CONVERT(float)(sums) * (row->scale * columns->scale.real) + columns->float_bias;
    STORE_REALS(RESULT, stage->result + index, count,
                ACTIVATE(reals, stage->activation.x, stage->activation.y));
#else
    write_int(stage->result + index, count, sums);
#endif
}
