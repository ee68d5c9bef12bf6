/* Post-ops take an output stage's 8-bit codes further, before they are stored. With RESIDUAL they
 * meet the codes in the same place of another tensor, as in nn.add, and with LOOKUP they then go
 * through a table. With neither, this adds no argument and no instruction.
 *
 * RESULT is the stage's type and the residual's. A table's entries are only moved, so their own
 * type does not matter. */
#pragma once
#include "common/vectors.h"

#if defined(RESIDUAL) || defined(LOOKUP)
#define POST_OPS
#endif

#ifdef RESIDUAL
#include "epilogue/binary.h"
#define RESIDUAL_PARAMETERS , INPUT(STORED(RESULT), residual), BINARY_RULE
#define RESIDUAL_VALUES TENSOR(residual), THIS_BINARY_RULE,
#else
#define RESIDUAL_PARAMETERS
#define RESIDUAL_VALUES
#endif

#ifdef LOOKUP
#include "epilogue/lookup.h"
#define LOOKUP_PARAMETERS , INPUT(uchar, lookup)
#define LOOKUP_VALUES TENSOR(lookup),
#else
#define LOOKUP_PARAMETERS
#define LOOKUP_VALUES
#endif

#define POST_OP_PARAMETERS RESIDUAL_PARAMETERS LOOKUP_PARAMETERS

typedef VECTOR(STORED(RESULT)) results;

#ifdef POST_OPS
typedef struct {
#ifdef RESIDUAL
    __global const STORED(RESULT) *residual; /* laid out as the result is */
    binary_rule rule;
#endif
#ifdef LOOKUP
    __global const uchar *table;
#endif
} post_ops;

#define POST_OP_VALUES {RESIDUAL_VALUES LOOKUP_VALUES},

#ifdef RESIDUAL
INLINE results with_residual(const post_ops *post, results codes, results residual) {
    return CONVERT(STORED(RESULT))(
        combined(&post->rule, CONVERT(int)(codes), CONVERT(int)(residual)));
}
#endif

INLINE results through_table(const post_ops *post, results codes) {
#ifdef LOOKUP
    codes = AS(STORED(RESULT))(looked_up(post->table, AS(uchar)(codes), 128 * IS_SIGNED(RESULT)));
#endif
    return codes;
}

/* For a kernel that loads the residual's codes itself. Without RESIDUAL they are not used. */
INLINE results post_ops_with(const post_ops *post, results codes, results residual) {
#ifdef RESIDUAL
    codes = with_residual(post, codes, residual);
#endif
    return through_table(post, codes);
}

/* For up to LANES of the `count` results from `index` on. */
INLINE results post_ops_at(const post_ops *post, results codes, long index, long count) {
#ifdef RESIDUAL
    return post_ops_with(post, codes, READ(STORED(RESULT))(post->residual + index, count));
#else
    return post_ops_with(post, codes, codes);
#endif
}
#else
#define POST_OP_VALUES
#define post_ops_at(post, codes, index, count) (codes)
#endif
