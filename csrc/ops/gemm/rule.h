/* How a float product adds: as fast as it can, exactly, or by the rule of some tensor core.
 *
 * The table of chips is Python's, in _ops/tensor_core.py, and the core is told only the numbers.
 * docs/reference/tensor-cores.md defines them. */
#ifndef CLQ_OPS_GEMM_RULE_H
#define CLQ_OPS_GEMM_RULE_H

#include "plan/operator.h"

/* kernels/gemm/emulation/layout.h has the same numbers. */
typedef enum {
    CLQ_EXACT_SUMS,
    CLQ_ALIGNED,
    CLQ_ALIGNED_MX, /* E8M0 scales add to the elements' exponents */
    CLQ_WIDENED_FP8,
    CLQ_BLOCKS_OF_FP4,
    CLQ_CDNA3,
    CLQ_CDNA3_FP8,
    CLQ_FASTEST_SUMS,
} clq_rule_kind;

extern const char *const clq_rule_kinds[]; /* all but the last, ending with NULL */

typedef struct {
    clq_rule_kind kind;
    int terms, fraction_bits, result_bits;
    bool to_nearest;
    int floor;    /* the least exponent that terms are aligned to */
    int interval; /* of k, after which the sum starts again; 0 for never */
    /* For each operand, the least normal exponent of what the rule takes apart. For exact sums, the
     * exponent of the unit that its elements are whole numbers of, and those numbers' bits. */
    int exponents[2], widths[2];
} clq_rule;

enum { CLQ_RULE_OPTION_COUNT = 11 };
#define CLQ_RULE_OPTIONS \
    {.name = "sums", .kind = CLQ_WORD, .words = clq_rule_kinds}, CLQ_INTEGER_OPTION("terms"), \
        CLQ_INTEGER_OPTION("fraction_bits"), CLQ_INTEGER_OPTION("result_bits"), \
        CLQ_INTEGER_OPTION("to_nearest"), CLQ_INTEGER_OPTION("floor"), \
        CLQ_INTEGER_OPTION("interval"), CLQ_INTEGER_OPTION("a_exponent"), \
        CLQ_INTEGER_OPTION("b_exponent"), CLQ_INTEGER_OPTION("a_width"), \
        CLQ_INTEGER_OPTION("b_width")

/* That the kernels can follow it. Messages for users come from Python, which knows the chip. */
bool clq_check_sum_rule(const clq_option *options, clq_status *status);

clq_rule clq_rule_from(const clq_option *options);

/* The elements of k that one instruction takes. */
int clq_rule_depth(const clq_rule *rule);

/* Whether block scales are operands of the instruction, and so cut nothing. */
static inline bool clq_rule_takes_scales(const clq_rule *rule) {
    return rule->kind == CLQ_ALIGNED_MX || rule->kind == CLQ_BLOCKS_OF_FP4;
}

#endif
