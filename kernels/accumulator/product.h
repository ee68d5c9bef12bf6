/* What the two stepping products share. Rows and columns count from the tile's corner. */
#pragma once
#include "accumulator/accumulator.h"
#include "matmul/centred_product.h"

INLINE int column_within(const product *job, tile at, int column) {
    return min(at.column + column, job->columns - 1);
}

INLINE accumulator starting_at(const product *job, const rule *by, tile at, int column) {
    const int within = column_within(job, at, column);
    return starting_from(by, values_at_int(job->stage.bias, within, job->columns - within));
}

INLINE void store_at(const product *job, const rule *by, tile at, int row, int column,
                     accumulator sums) {
    const int count = job->columns - at.column - column;
    if (at.row + row < job->rows && count > 0)
        store_sums(sums, by, job->stage.result, result_index(job, at, row, column), count);
}
