/* The one way from a float sum to a result: activation(alpha * sum + beta * addend).
 *
 * It has the names of epilogue/epilogue.h, so that a kernel can serve both kinds of product. Sums
 * arrive as their bits. With HALF_STEPS, every step ahead of the activation is rounded to float16.
 * With SCALED, the sum is scaled first: see scaling.h. */
#pragma once
#include "epilogue/activations.h"

#ifdef SCALED
#include "epilogue/scaling.h"
#define AND_SCALING , SCALING
#define AND_THIS_SCALING , THIS_SCALING
#else
#define AND_SCALING
#define AND_THIS_SCALING
#endif

#ifndef ADDEND
#define ADDEND FLOAT
#endif

/* A kernel that finishes many small vectors in a row is told which of these it has, since branches
 * and loads between them are slow. Any other finds out as it runs. */
#define NO_ADDEND 0
#define ONE_ROW 1
#define ANY_ADDEND 2
#ifndef ADDEND_FORM
#define ADDEND_FORM ANY_ADDEND
#define ONE_COLUMN_SCALE 0
#define UNIT_ALPHA 0
#endif

typedef struct {
    __global STORED(FLOAT) *result;
    __global const STORED(ADDEND) *addend; /* null for none */
    uint addend_rows;                      /* after which they repeat */
    long columns;
    float4 factors; /* alpha, beta, and the activation's a and b */
#ifdef SCALED
    scaling scales;
#endif
} epilogue;

/* A result may be its own addend only by way of a copy, so both can be `restrict`. */
#define EPILOGUE \
    OUTPUT(STORED(FLOAT), result), INPUT(STORED(ADDEND), addend), long addend_rows, \
        long addend_columns, float4 factors AND_SCALING
#define THIS_EPILOGUE \
    {TENSOR(result), TENSOR(addend), (uint)addend_rows, addend_columns, factors AND_THIS_SCALING}

typedef struct {
    uint addend_row;
#ifdef SCALED
    float scale;
    uint row;
#endif
} row_terms;

typedef struct {
    int column;
#if defined(SCALED) && !ONE_COLUMN_SCALE
    floatv scales;
#endif
#if ADDEND_FORM == ONE_ROW
    floatv addend; /* times beta */
#endif
} column_terms;

typedef VECTOR(STORED(FLOAT)) results;

INLINE row_terms load_row_terms(const epilogue *stage, long row, long a_row) {
    row_terms terms = {stage->addend_rows > 1 ? (uint)row % stage->addend_rows : 0};
#ifdef SCALED
    terms.scale = VALUE_AT(float)(stage->scales.rows, a_row);
    if (ONE_COLUMN_SCALE) terms.scale *= VALUE_AT(float)(stage->scales.columns, 0);
    terms.row = (uint)row;
#endif
    return terms;
}

INLINE column_terms load_column_terms(const epilogue *stage, long batch, long column, long b_column,
                                      long count) {
    column_terms terms = {(int)column};
#if defined(SCALED) && !ONE_COLUMN_SCALE
    terms.scales = VALUES_AT(float)(stage->scales.columns, b_column, count);
#endif
#if ADDEND_FORM == ONE_ROW
    terms.addend = LOAD_FLOATS(ADDEND, stage->addend + column, count) * stage->factors.y;
#endif
    return terms;
}

INLINE floatv to_half_precision(floatv x) { return widen_dtype_float16(narrow_dtype_float16(x)); }

#ifdef HALF_STEPS
#define STEP(x) to_half_precision(x)
#else
#define STEP(x) (x)
#endif

INLINE results results_of(const epilogue *stage, const row_terms *row, const column_terms *columns,
                          intv bits, long count) {
    floatv floats = AS(float)(bits);
#ifdef ADDS_INITIAL_LAST
    floats +=
        READ(float)(stage->scales.initial + row->row * stage->columns + columns->column, count);
#endif
#if defined(SCALED) && ONE_COLUMN_SCALE
    floats *= row->scale;
#elif defined(SCALED)
    floats *= row->scale * columns->scales;
#endif
    if (!UNIT_ALPHA) floats = STEP(STEP(floats) * STEP((floatv)(stage->factors.x)));
#if ADDEND_FORM == ONE_ROW
    floats += columns->addend;
#endif
    if (ADDEND_FORM == ANY_ADDEND && stage->addend) {
        const floatv addend = LOAD_FLOATS(
            ADDEND, stage->addend + row->addend_row * stage->columns + columns->column, count);
        floats = STEP(floats + STEP(addend * STEP((floatv)(stage->factors.y))));
    }
    floats = ACTIVATE(floats, stage->factors.z, stage->factors.w);
#if defined(SCALED) && !defined(ON_AMPERE) /* NVIDIA's arithmetic gives this NaN by itself */
    floats = isnan(floats) ? (floatv)(as_float(INT_MAX)) : floats;
#endif
    return NARROW(FLOAT)(floats);
}

INLINE void finish(const epilogue *stage, const row_terms *row, const column_terms *columns,
                   intv bits, long index, long count) {
    WRITE(STORED(FLOAT))(stage->result + index, count,
                         results_of(stage, row, columns, bits, count));
}
