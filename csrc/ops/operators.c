#include "ops/operators.h"

#include <string.h>

const clq_operator *clq_operator_named(const char *name) {
#define ADDRESS(name) &clq_op_##name,
    static const clq_operator *const operators[] = {CLQ_OPERATORS(ADDRESS) NULL};
    const clq_operator *const *op = operators;
    while (*op && strcmp((*op)->name, name) != 0) op++;
    return *op;
}
