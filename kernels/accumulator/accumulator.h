/* LANES accumulators of one width. The kernel's side of clq_pass_rule.
 *
 * They are held in long if WIDE, and otherwise in int. With COUNTS, the result is the number of
 * steps that overflowed. ONLY_SATURATES is the common case, with no blocks and no wrapping. */
#pragma once
#include "common/vectors.h"

#if WIDE
#define HELD long
#define UNSIGNED ulong
#else
#define HELD int
#define UNSIGNED uint
#endif
typedef VECTOR(HELD) heldv;

typedef struct {
    HELD highest, block_highest; /* to saturate at; the lowest is the complement */
    int block;
    int spare_bits; /* above the accumulator's own */
    bool wraps, gives_long;
} rule;

#define RULE long2 rule_limits, int4 rule_steps
#define THIS_RULE \
    {(HELD)rule_limits.x, (HELD)rule_limits.y, rule_steps.x, \
     rule_steps.y,        rule_steps.z != 0,   rule_steps.w != 0}

typedef struct {
    heldv sum, block;
    intv overflows;
} accumulator;

INLINE heldv saturated(heldv values, HELD highest) {
    return min(max(values, (heldv)(~highest)), (heldv)(highest));
}

INLINE heldv fitted(const rule *by, heldv values) {
    if (ONLY_SATURATES || !by->wraps) return saturated(values, by->highest);
    return AS(HELD)(AS(UNSIGNED)(values) << by->spare_bits) >> by->spare_bits;
}

INLINE intv ones_where(heldv nonzero) {
    return CONVERT(int)(min(AS(UNSIGNED)(nonzero), (VECTOR(UNSIGNED))(1)));
}

INLINE accumulator starting_from(const rule *by, intv bias) {
    accumulator made;
    made.sum = fitted(by, CONVERT(HELD)(bias));
    made.block = 0;
    made.overflows = ones_where(made.sum ^ CONVERT(HELD)(bias));
    return made;
}

INLINE void add_products(accumulator *self, const rule *by, intv products) {
    if (ONLY_SATURATES) {
        self->sum = fitted(by, self->sum + CONVERT(HELD)(products));
    } else {
        self->block += CONVERT(HELD)(products);
    }
}

/* Call it once for each k. `taken` starts at 0. */
INLINE bool completes_block(const rule *by, int *taken) {
    if (ONLY_SATURATES || ++*taken < by->block) return false;
    *taken = 0;
    return true;
}

INLINE void end_block(accumulator *self, const rule *by) {
    const heldv block = saturated(self->block, by->block_highest);
    const heldv sum = AS(HELD)(AS(UNSIGNED)(self->sum) + AS(UNSIGNED)(block));
    self->sum = fitted(by, sum);
    if (COUNTS) self->overflows += ones_where((block ^ self->block) | (sum ^ self->sum));
    self->block = 0;
}

/* Ends the last block, which may be short, and writes up to LANES of `count` results. */
INLINE void store_sums(accumulator self, const rule *by, __global void *result, long index,
                       long count) {
    if (!ONLY_SATURATES) end_block(&self, by);
#if WIDE && !COUNTS
    if (by->gives_long) {
        long lanes[LANES];
        VSTORE(self.sum, 0, lanes);
        FOR_EACH_LANE (lane) {
            if (lane < count) ((__global long *)result)[index + lane] = lanes[lane];
        }
        return;
    }
#endif
    write_int((__global int *)result + index, count,
              COUNTS ? self.overflows : CONVERT(int)(self.sum));
}
