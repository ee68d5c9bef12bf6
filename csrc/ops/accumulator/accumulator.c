#include "ops/accumulator/accumulator.h"

#include <inttypes.h>

#include "ops/epilogue/requantize.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { WRAPS, BITS, BLOCK, BLOCK_BITS, COUNTS, RAW_PAIRS };
enum { LARGEST_PRODUCT = 255 * 255 };

static int64_t highest(int bits) { return INT64_MAX >> (64 - bits); }

bool clq_check_accumulator(const clq_option *options, clq_dtype *dtype, clq_status *status) {
    if (options[BITS].integer <= 32 || options[COUNTS].integer) return true;
    if (*dtype != CLQ_INT32) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "an output stage takes int32, but an accumulator of %" PRId64
                        " bits gives int64. Use 32 bits or fewer, or leave output out",
                        options[BITS].integer);
    }
    *dtype = CLQ_INT64;
    return true;
}

int clq_wide_bits(clq_dtype codes, const clq_option *options) {
    if (codes != CLQ_INT16) return 0;
    return options[BITS].given ? (int)options[BITS].integer : 64;
}

bool clq_check_sums(clq_dtype codes, const clq_tensor *bias, const clq_option *options,
                    clq_dtype *dtype, clq_status *status) {
    const int bits = clq_wide_bits(codes, options);
    const clq_dtype sums = bits ? CLQ_INT64 : CLQ_INT32;
    if (clq_is_given(bias) && bias->dtype != sums) {
        return clq_fail(status, CLQ_TYPE_ERROR, "with %s codes, bias must be %s, not %s",
                        clq_dtypes[codes].name, clq_dtypes[sums].name,
                        clq_dtypes[bias->dtype].name);
    }
    if (!bits) return clq_check_accumulator(options, dtype, status);
    if (*dtype == CLQ_INT32 && bits > 32) *dtype = CLQ_INT64;
    const bool only_wraps =
        options[WRAPS].integer && !options[BLOCK_BITS].given && !options[COUNTS].integer;
    return !options[BITS].given || only_wraps ||
           clq_fail(status, CLQ_VALUE_ERROR,
                    "sums of int16 codes can wrap, as with clq.Accumulator(48, \"wrap\"), but "
                    "cannot saturate or have their overflows counted");
}

static int64_t largest_magnitude(const clq_tensor *bias) {
    if (!clq_is_given(bias)) return 0;
    if (!bias->host) return -(int64_t)INT32_MIN;
    const int64_t value = (int32_t)clq_scalar_bits(bias);
    return clq_max(value, -value);
}

static bool blocks_may_saturate(const clq_accumulator *accumulator) {
    return accumulator->block * LARGEST_PRODUCT > highest(accumulator->block_bits);
}

/* Wrapping at each step is wrapping once, and what cannot overflow may as well wrap. */
static clq_summing summing_for(const clq_accumulator *accumulator, int64_t depth,
                               const clq_tensor *bias) {
    const int64_t largest_sum = depth * LARGEST_PRODUCT;
    const bool fits = largest_sum + largest_magnitude(bias) <= highest(accumulator->bits);
    if (accumulator->counts || blocks_may_saturate(accumulator) || !(accumulator->wraps || fits))
        return CLQ_STEPPED;
    if (accumulator->bits > 32) return largest_sum <= INT32_MAX ? CLQ_FOLDED : CLQ_STEPPED;
    return accumulator->bits == 32 || fits ? CLQ_AS_INT32 : CLQ_FOLDED;
}

clq_accumulator clq_accumulator_of(const clq_option *options, int64_t depth,
                                   const clq_tensor *bias) {
    clq_accumulator accumulator = {
        .bits = (int)options[BITS].integer,
        .block_bits = options[BLOCK_BITS].given ? (int)options[BLOCK_BITS].integer : 64,
        .block = clq_max(clq_min(options[BLOCK].integer, depth), 1),
        .wraps = options[WRAPS].integer != 0,
        .counts = options[COUNTS].integer != 0,
    };
    if (options[BITS].given) accumulator.summing = summing_for(&accumulator, depth, bias);
    if (options[RAW_PAIRS].integer) accumulator.summing = CLQ_IN_PAIRS;
    return accumulator;
}

static bool has_stage(const clq_output *output) {
    return output->result.dtype != CLQ_INT32 && output->result.dtype != CLQ_INT64;
}

static bool plan_sums_like(clq_plan *plan, clq_tensor *result) {
    *result = clq_tensor_of(CLQ_INT32, &result->shape);
    return clq_plan_allocate(plan, result);
}

bool clq_begin_accumulation(clq_plan *plan, const clq_accumulator *accumulator,
                            clq_output *output) {
    if (accumulator->summing < CLQ_FOLDED) return true;
    const bool folded = accumulator->summing == CLQ_FOLDED;
    output->stage = (clq_stage){0};
    output->post = (clq_post_ops){0};
    if (folded) output->bias = (clq_tensor){0};
    return !(folded || has_stage(output)) || plan_sums_like(plan, &output->result);
}

static bool plan_fold(clq_plan *plan, const clq_accumulator *accumulator, const clq_tensor *sums,
                      const clq_output *output, const clq_tensor *folded) {
    clq_tensor bias = output->bias;
    if (!clq_plan_parameter(plan, &bias, &(clq_shape){1, {output->columns}})) return false;
    clq_launch launch = {.path = "accumulator/fold.cl"};
    const clq_accumulator wrapping = {accumulator->bits, 64, 1, .wraps = true};
    clq_pass_tensor(&launch, sums);
    clq_pass_bytes(&launch, folded);
    clq_pass_parameter(&launch, &bias, 0);
    clq_pass_rule(&launch, &wrapping);
    return clq_plan_vectors(plan, &launch, clq_shape_count(&output->rows), output->columns);
}

bool clq_end_accumulation(clq_plan *plan, const clq_accumulator *accumulator,
                          const clq_tensor *sums, const clq_output *output) {
    if (accumulator->summing < CLQ_FOLDED) return true;
    clq_tensor totals = *sums;
    if (accumulator->summing == CLQ_FOLDED) {
        totals = output->result;
        if ((has_stage(output) && !plan_sums_like(plan, &totals)) ||
            !plan_fold(plan, accumulator, sums, output, &totals)) {
            return false;
        }
    }
    clq_output unbiased = *output;
    unbiased.bias = (clq_tensor){0};
    return !has_stage(output) || clq_plan_requantize(plan, &totals, &unbiased);
}

/* Whether int32 holds a sum and a block together, or else wraps just as the accumulator does. */
static bool suits_int32(const clq_accumulator *accumulator) {
    const int most_bits = accumulator->wraps && !accumulator->counts ? 32 : 31;
    return accumulator->bits <= most_bits && accumulator->block * LARGEST_PRODUCT <= highest(31);
}

void clq_pass_rule(clq_launch *launch, const clq_accumulator *accumulator) {
    const int held = suits_int32(accumulator) ? 32 : 64;
    clq_define(launch, "WIDE", held == 64);
    clq_define(launch, "COUNTS", accumulator->counts);
    clq_define(launch, "ONLY_SATURATES",
               held == 32 && !accumulator->wraps && !accumulator->counts &&
                   accumulator->block == 1 && !blocks_may_saturate(accumulator));
    const int64_t limits[2] = {highest(accumulator->wraps ? held : accumulator->bits),
                               highest((int)clq_min(accumulator->block_bits, held))};
    const int32_t steps[4] = {(int32_t)accumulator->block, held - accumulator->bits,
                              accumulator->wraps, accumulator->bits > 32};
    clq_pass(launch, limits, sizeof limits);
    clq_pass(launch, steps, sizeof steps);
}
