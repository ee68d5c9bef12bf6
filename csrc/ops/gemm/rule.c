#include "ops/gemm/rule.h"

enum {
    KIND,
    TERMS,
    FRACTION_BITS,
    RESULT_BITS,
    TO_NEAREST,
    FLOOR,
    INTERVAL,
    EXPONENTS,
    WIDTHS = 9
};

const char *const clq_rule_kinds[] = {"exact",         "aligned", "aligned_mx", "widened_fp8",
                                      "blocks_of_fp4", "cdna3",   "cdna3_fp8",  NULL};

clq_rule clq_rule_from(const clq_option *options) {
    clq_rule rule = {
        .kind = options[KIND].given ? (clq_rule_kind)options[KIND].integer : CLQ_FASTEST_SUMS,
        .terms = (int)options[TERMS].integer,
        .fraction_bits = (int)options[FRACTION_BITS].integer,
        .result_bits = (int)options[RESULT_BITS].integer,
        .to_nearest = options[TO_NEAREST].integer,
        .floor = (int)options[FLOOR].integer,
        .interval = (int)options[INTERVAL].integer,
    };
    for (int side = 0; side < 2; side++) {
        rule.exponents[side] = (int)options[EXPONENTS + side].integer;
        rule.widths[side] = (int)options[WIDTHS + side].integer;
    }
    return rule;
}

int clq_rule_depth(const clq_rule *rule) {
    switch (rule->kind) {
    case CLQ_EXACT_SUMS:
    case CLQ_FASTEST_SUMS: return 1;
    case CLQ_WIDENED_FP8: return 32;
    case CLQ_BLOCKS_OF_FP4: return 64;
    case CLQ_CDNA3_FP8: return 16;
    default: return rule->terms;
    }
}

bool clq_check_sum_rule(const clq_option *options, clq_status *status) {
    enum { MOST_TERMS = 256 };
    const clq_rule rule = clq_rule_from(options);
    const bool has_steps = rule.kind != CLQ_EXACT_SUMS && rule.kind != CLQ_FASTEST_SUMS;
    const bool has_terms = rule.terms >= 1 && rule.terms <= MOST_TERMS;
    if ((!has_steps || (has_terms && clq_rule_depth(&rule) % rule.terms == 0)) &&
        rule.interval >= 0 && rule.interval % clq_rule_depth(&rule) == 0) {
        return true;
    }
    return clq_fail(status, CLQ_VALUE_ERROR, "no kernel adds %d terms at a time in runs of %d",
                    rule.terms, rule.interval);
}
