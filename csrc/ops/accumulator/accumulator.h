/* Accumulators of any width: their options, which kernels compute one, and the way from their sums
 * to a result. ops/accumulator/stepping.h has the kernels that take one product at a time. */
#ifndef CLQ_OPS_ACCUMULATOR_ACCUMULATOR_H
#define CLQ_OPS_ACCUMULATOR_ACCUMULATOR_H

#include "ops/epilogue/epilogue.h"

/* With `counts`, the result is the number of overflows in each sum. With `raw_pairs`, the others
 * are those of ops/matmul/saturating.c's sums. */
#define CLQ_ACCUMULATOR_OPTIONS \
    CLQ_INTEGER_OPTION("wraps"), CLQ_INTEGER_OPTION("bits"), CLQ_INTEGER_OPTION("block"), \
        CLQ_INTEGER_OPTION("block_bits"), CLQ_INTEGER_OPTION("counts"), \
        CLQ_INTEGER_OPTION("raw_pairs")
enum { CLQ_ACCUMULATOR_OPTION_COUNT = 6 };

typedef enum {
    CLQ_CHECKED,  /* no accumulator was given: an overflow of int32 is an error */
    CLQ_AS_INT32, /* the fast product's result, as it is */
    CLQ_IN_PAIRS, /* that of ops/matmul/saturating.c */
    CLQ_FOLDED,   /* the fast product's sums, brought to the width afterwards */
    CLQ_STEPPED,  /* one product at a time */
} clq_summing;

typedef struct {
    int bits, block_bits;
    int64_t block;
    bool wraps, counts;
    clq_summing summing;
} clq_accumulator;

/* Whether plain, wrapping int32 gives the result. Any 33025 products of up to 255 * 255 fit it. */
static inline bool clq_may_wrap(clq_summing summing, int64_t depth) {
    return summing == CLQ_AS_INT32 || (summing == CLQ_CHECKED && clq_round_up(depth, 16) <= 33025);
}

/* Turns the stage's type into the result's. */
bool clq_check_accumulator(const clq_option *options, clq_dtype *dtype, clq_status *status);

/* The same for a product of codes of either width, whose bias is as wide as its sums. */
bool clq_check_sums(clq_dtype codes, const clq_tensor *bias, const clq_option *options,
                    clq_dtype *dtype, clq_status *status);

/* An output's `wide_bits`. */
int clq_wide_bits(clq_dtype codes, const clq_option *options);

/* For sums of `depth` products that start from a bias on the device. */
clq_accumulator clq_accumulator_of(const clq_option *options, int64_t depth,
                                   const clq_tensor *bias);

/* Turns an output into the one that the product is to write. Ending takes that one's result to the
 * first. Neither does anything where the product can write the output itself. */
bool clq_begin_accumulation(clq_plan *plan, const clq_accumulator *accumulator, clq_output *output);
bool clq_end_accumulation(clq_plan *plan, const clq_accumulator *accumulator,
                          const clq_tensor *sums, const clq_output *output);

/* For a kernel's RULE. */
void clq_pass_rule(clq_launch *launch, const clq_accumulator *accumulator);

#endif
