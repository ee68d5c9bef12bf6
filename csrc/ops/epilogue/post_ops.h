/* The host's side of kernels/epilogue/post_ops.h: what a product may do with its stage's 8-bit
 * codes before it stores them. It computes table[binary(codes, residual)], with the very arithmetic
 * of nn_binary and nn_lookup, and leaves out either step if its operand is absent. No public
 * function takes these arguments: fusion sets them. */
#ifndef CLQ_OPS_EPILOGUE_POST_OPS_H
#define CLQ_OPS_EPILOGUE_POST_OPS_H

#include "plan/operator.h"

/* The options of nn_binary, in groups of four. In a post-op, a is the stage's codes. */
enum {
    CLQ_BINARY_A_MULTIPLIER,
    CLQ_BINARY_A_SHIFT,
    CLQ_BINARY_B_MULTIPLIER,
    CLQ_BINARY_B_SHIFT,
    CLQ_BINARY_MULTIPLIER,
    CLQ_BINARY_SHIFT,
    CLQ_BINARY_ZERO_POINT,
    CLQ_BINARY_METHOD,
    CLQ_BINARY_A_ZERO_POINT,
    CLQ_BINARY_B_ZERO_POINT,
    CLQ_BINARY_LOW,
    CLQ_BINARY_HIGH,
    CLQ_BINARY_SCALE,
    CLQ_BINARY_OPTION_COUNT,
};
#define CLQ_BINARY_OPTIONS(prefix) \
    CLQ_INTEGER_OPTION(prefix "a_multiplier"), CLQ_INTEGER_OPTION(prefix "a_shift"), \
        CLQ_INTEGER_OPTION(prefix "b_multiplier"), CLQ_INTEGER_OPTION(prefix "b_shift"), \
        CLQ_INTEGER_OPTION(prefix "multiplier"), CLQ_INTEGER_OPTION(prefix "shift"), \
        CLQ_INTEGER_OPTION(prefix "zero_point"), \
        {.name = prefix "method", .kind = CLQ_WORD, .words = clq_binary_methods}, \
        CLQ_INTEGER_OPTION(prefix "a_zero_point"), CLQ_INTEGER_OPTION(prefix "b_zero_point"), \
        CLQ_INTEGER_OPTION(prefix "low"), CLQ_INTEGER_OPTION(prefix "high"), \
        CLQ_FLOATING_OPTION(prefix "scale")

enum {
    CLQ_SUM,
    CLQ_DIFFERENCE,
    CLQ_PRODUCT,
    CLQ_SHIFTED_SUM,
    CLQ_FLOAT_PRODUCT,
    CLQ_FUSED_SUM,
    CLQ_SWAPPED_FUSED_SUM,
    CLQ_FLOAT_DIFFERENCE,
};
extern const char *const clq_binary_methods[];

/* Makes the options give the same results with a and b in each other's places. False for a
 * difference, whose options it leaves as they are. */
bool clq_swap_binary_operands(clq_option *rule);

/* For a kernel's BINARY_RULE. */
void clq_pass_binary_rule(clq_launch *launch, const clq_option *options);

/* An operator that takes post-ops has these after its stage's. */
#define CLQ_POST_OPERANDS \
    {"residual", CLQ_OPTIONAL | CLQ_BYTES, CLQ_STRIDED}, { \
        "table", CLQ_OPTIONAL | CLQ_BYTES, CLQ_DENSE \
    }
#define CLQ_POST_OPTIONS CLQ_BINARY_OPTIONS("residual_")
enum { CLQ_POST_RESIDUAL, CLQ_POST_TABLE };

/* All zeros for none. Whoever cuts a result into parts must cut the residual alike. */
typedef struct {
    clq_tensor residual; /* an element for each of the result's, in the same order */
    clq_tensor table;
    const clq_option *options;
} clq_post_ops;

static inline clq_post_ops clq_post_ops_of(const clq_tensor *operands, const clq_option *options) {
    return (clq_post_ops){operands[CLQ_POST_RESIDUAL], operands[CLQ_POST_TABLE], options};
}

static inline bool clq_has_post_ops(const clq_post_ops *post) {
    return clq_is_given(&post->residual) || clq_is_given(&post->table);
}

/* Turns the description of the stage's codes into that of the result. */
bool clq_check_post_ops(const clq_tensor *operands, clq_dtype codes, clq_tensor *result,
                        clq_status *status);

/* Makes a residual dense, if there is one. */
bool clq_plan_residual(clq_plan *plan, clq_tensor *residual);

/* Passes a kernel's POST_OP_PARAMETERS. The residual is dense. */
void clq_pass_post_ops(const clq_plan *plan, clq_launch *launch, const clq_post_ops *post);

#endif
