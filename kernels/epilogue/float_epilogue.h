/* The one way from a float sum to a result: activation(alpha * sum + beta * addend).
 *
 * It has the names of epilogue/epilogue.h, so that a kernel can serve both kinds of product. Sums
 * arrive as their bits. With HALF_STEPS, every step ahead of the activation is rounded to float16.
 */
#pragma once
#include "epilogue/activations.h"

typedef struct {
    __global STORED(FLOAT) *result;
    __global const STORED(FLOAT) *addend; /* null for none */
    uint addend_rows;                     /* after which they repeat */
    long columns;
    float4 factors; /* alpha, beta, and the activation's a and b */
} epilogue;

/* A result may be its own addend only by way of a copy, so both can be `restrict`. */
#define EPILOGUE \
    OUTPUT(STORED(FLOAT), result), INPUT(STORED(FLOAT), addend), long addend_rows, \
        long addend_columns, float4 factors
#define THIS_EPILOGUE {TENSOR(result), TENSOR(addend), (uint)addend_rows, addend_columns, factors}

typedef struct {
    uint addend_row;
} row_terms;

typedef struct {
    int column;
} column_terms;

typedef VECTOR(STORED(FLOAT)) results;

INLINE row_terms load_row_terms(const epilogue *stage, long row, long a_row) {
    const row_terms terms = {stage->addend_rows > 1 ? (uint)row % stage->addend_rows : 0};
    return terms;
}

INLINE column_terms load_column_terms(const epilogue *stage, long batch, long column, long b_column,
                                      long count) {
    const column_terms terms = {(int)column};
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
    floatv floats = STEP(STEP(AS(float)(bits)) * STEP((floatv)(stage->factors.x)));
    if (stage->addend) {
        const floatv addend = LOAD_FLOATS(
            FLOAT, stage->addend + row->addend_row * stage->columns + columns->column, count);
        floats = STEP(floats + STEP(addend * STEP((floatv)(stage->factors.y))));
    }
    return JOIN(narrow_, FLOAT)(ACTIVATE(floats, stage->factors.z, stage->factors.w));
}

INLINE void finish(const epilogue *stage, const row_terms *row, const column_terms *columns,
                   intv bits, long index, long count) {
    WRITE(STORED(FLOAT))(stage->result + index, count,
                         results_of(stage, row, columns, bits, count));
}
