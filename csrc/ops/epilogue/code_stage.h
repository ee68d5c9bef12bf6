/* The options of a stage that makes codes. */
#ifndef CLQ_OPS_EPILOGUE_CODE_STAGE_H
#define CLQ_OPS_EPILOGUE_CODE_STAGE_H

#include "base/dtype.h"

typedef struct {
    clq_dtype dtype;
    int rounding, zero_point, low, high;
} clq_code_stage;

#endif
