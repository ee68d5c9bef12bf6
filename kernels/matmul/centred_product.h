/* For products that take the zero points off the codes before they multiply, and so need no sums of
 * rows or columns. The kernel's side of clq_pass_centred_product. */
#pragma once
#include "matmul/centred.h"
#include "matmul/product.h"

INLINE int row_zero_point(const product *job, tile at, parameter zero_points, int row) {
    return value_at_uchar(zero_points, (long)at.batch * job->rows + row_within(job, at, row));
}

/* Of the tile's first LANES columns. */
INLINE VECTOR(uchar) column_zero_points(const product *job, tile at, parameter zero_points) {
    return values_at_uchar(zero_points, (long)at.batch * job->columns + at.column,
                           job->columns - at.column);
}
