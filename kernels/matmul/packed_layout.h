/* The packed layouts that csrc/ops/matmul/weights.h describes: panels of PANEL columns, runs of
 * RUN. */
#pragma once
#include "common/segments.h"

#define PACKED_SIZES long columns, long padded_columns, long padded_depth
#define PACKED_INDEX(batch, column, k) \
    (((batch) * padded_columns + (column) / PANEL * PANEL) * padded_depth + \
     (k) / RUN * RUN * PANEL + (column) % PANEL * RUN + (k) % RUN)
