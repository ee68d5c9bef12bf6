#include "ops/acl/layouts.h"

#include <inttypes.h>

/* Keeps a run of a panel within 32 bits. */
enum { LARGEST_GROUP = 1 << 22 };

clq_reshaping clq_reshaping_of(clq_side side, const clq_option *options) {
    const bool transposed = options[CLQ_BLOCK_TRANSPOSE].integer != 0;
    return (clq_reshaping){
        .lines = options[CLQ_BLOCK_LINES].integer,
        .run = options[CLQ_BLOCK_RUN].integer,
        .group = options[CLQ_BLOCK_GROUP].integer,
        .runs_are_contiguous = transposed == (side == CLQ_RHS),
        .interleaved = options[CLQ_BLOCK_INTERLEAVE].integer != 0,
    };
}

bool clq_check_rule(bool holds, const char *field, const char *rule, int64_t value,
                    clq_status *status) {
    return holds ||
           clq_fail(status, CLQ_VALUE_ERROR, "%s must be %s, not %" PRId64, field, rule, value);
}

static bool check_vector_size(const char *field, int64_t size, clq_status *status) {
    return clq_check_rule((size >= 1 && size <= 4) || size == 8 || size == 16, field,
                          "1, 2, 3, 4, 8 or 16", size, status);
}

static bool check_group(const char *field, int64_t group, bool reshaped, clq_status *status) {
    if (reshaped)
        return clq_check_rule(group >= 1 && group <= LARGEST_GROUP, field, "from 1 to 2**22", group,
                              status);
    return clq_check_rule(group == 1, field, "1 where the kernel takes that operand unreshaped",
                          group, status);
}

static bool check_lhs(const clq_reshaping *layout, bool reshaped, clq_status *status) {
    const int64_t m0 = layout->lines;
    const bool transposed = reshaped && !layout->runs_are_contiguous;
    return clq_check_rule(m0 >= 1 + reshaped && m0 <= 8, "lhs_info.m0",
                          reshaped ? "from 2 to 8 for a reshaped a" : "from 1 to 8", m0, status) &&
           clq_check_rule(!transposed || m0 <= 4 || m0 == 8, "lhs_info.m0",
                          "2, 3, 4 or 8 with transpose=True", m0, status) &&
           check_vector_size("lhs_info.k0", layout->run, status) &&
           check_group("lhs_info.v0", layout->group, reshaped, status);
}

static bool check_rhs(const clq_reshaping *layout, bool reshaped, clq_status *status) {
    const bool transposed = reshaped && layout->runs_are_contiguous;
    return check_vector_size("rhs_info.n0", layout->lines, status) &&
           check_vector_size("rhs_info.k0", layout->run, status) &&
           clq_check_rule(!transposed || layout->run > 1, "rhs_info.k0",
                          "2, 3, 4, 8 or 16 with transpose=True", layout->run, status) &&
           check_group("rhs_info.h0", layout->group, reshaped, status);
}

bool clq_check_blocks(clq_side side, const clq_option *options, bool reshaped, clq_status *status) {
    const clq_reshaping layout = clq_reshaping_of(side, options);
    return (side == CLQ_LHS ? check_lhs : check_rhs)(&layout, reshaped, status);
}
