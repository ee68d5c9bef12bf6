#include "ops/operators.h"

#include <string.h>

const clq_operator *clq_operator_named(const char *name) {
    const clq_operator *const *op = clq_operators;
    while (*op && strcmp((*op)->name, name) != 0) op++;
    return *op;
}
