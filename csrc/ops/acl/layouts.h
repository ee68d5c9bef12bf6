/* Compute Library's GEMMLHSMatrixInfo and GEMMRHSMatrixInfo as options, and their rules. */
#ifndef CLQ_OPS_ACL_LAYOUTS_H
#define CLQ_OPS_ACL_LAYOUTS_H

#include "ops/gemm/blocks.h"

typedef enum { CLQ_LHS, CLQ_RHS } clq_side;

/* Either side's options, in this order. */
enum {
    CLQ_BLOCK_LINES,
    CLQ_BLOCK_RUN,
    CLQ_BLOCK_GROUP,
    CLQ_BLOCK_TRANSPOSE,
    CLQ_BLOCK_INTERLEAVE,
    CLQ_BLOCK_OPTION_COUNT
};
#define CLQ_BLOCK_OPTIONS(info, lines, group) \
    CLQ_INTEGER_OPTION(info "." lines), CLQ_INTEGER_OPTION(info ".k0"), \
        CLQ_INTEGER_OPTION(info "." group), CLQ_INTEGER_OPTION(info ".transpose"), \
        CLQ_INTEGER_OPTION(info ".interleave")
#define CLQ_LHS_OPTIONS CLQ_BLOCK_OPTIONS("lhs_info", "m0", "v0")
#define CLQ_RHS_OPTIONS CLQ_BLOCK_OPTIONS("rhs_info", "n0", "h0")

clq_reshaping clq_reshaping_of(clq_side side, const clq_option *options);

/* An operand that is not `reshaped` has block sizes too, but fewer rules. */
bool clq_check_blocks(clq_side side, const clq_option *options, bool reshaped, clq_status *status);

/* A ValueError unless `holds`. It says what the field must be, and what it is. */
bool clq_check_rule(bool holds, const char *field, const char *rule, int64_t value,
                    clq_status *status);

#endif
