/* Element types and sets of them. */
#ifndef CLQ_BASE_DTYPE_H
#define CLQ_BASE_DTYPE_H

#include "base/text.h"

typedef enum {
    CLQ_ABSENT, /* an optional operand that was not given */
    CLQ_BOOL,
    CLQ_INT8,
    CLQ_UINT8,
    CLQ_INT16,
    CLQ_UINT16,
    CLQ_INT32,
    CLQ_UINT32,
    CLQ_INT64,
    CLQ_UINT64,
    CLQ_FLOAT32,
    CLQ_FLOAT16,
    CLQ_BFLOAT16,
    CLQ_FLOAT64,
    /* The small floats of ml_dtypes, one to a byte. base/format.h says what their bits mean. */
    CLQ_FLOAT8_E4M3FN,
    CLQ_FLOAT8_E5M2,
    CLQ_FLOAT8_E4M3FNUZ,
    CLQ_FLOAT8_E5M2FNUZ,
    CLQ_FLOAT8_E4M3,
    CLQ_FLOAT8_E3M4,
    CLQ_FLOAT8_E4M3B11FNUZ,
    CLQ_FLOAT6_E2M3FN,
    CLQ_FLOAT6_E3M2FN,
    CLQ_FLOAT4_E2M1FN,
    CLQ_FLOAT8_E8M0FNU,
    CLQ_DTYPE_COUNT,
} clq_dtype;

typedef unsigned clq_dtype_set;
#define CLQ_ONLY(dtype) (1U << (unsigned)(dtype))
#define CLQ_OPTIONAL CLQ_ONLY(CLQ_ABSENT)
#define CLQ_BYTES (CLQ_ONLY(CLQ_INT8) | CLQ_ONLY(CLQ_UINT8))
#define CLQ_FACTORS (CLQ_BYTES | CLQ_ONLY(CLQ_INT16)) /* the codes that products take */
#define CLQ_SUMS (CLQ_ONLY(CLQ_INT32) | CLQ_ONLY(CLQ_INT64))
#define CLQ_CODES (CLQ_BYTES | CLQ_ONLY(CLQ_INT16) | CLQ_ONLY(CLQ_UINT16))
#define CLQ_FLOATS (CLQ_ONLY(CLQ_FLOAT32) | CLQ_ONLY(CLQ_FLOAT16) | CLQ_ONLY(CLQ_BFLOAT16))
#define CLQ_ANY_FLOAT (CLQ_FLOATS | CLQ_ONLY(CLQ_FLOAT64))
#define CLQ_SMALL_FLOATS (CLQ_ONLY(CLQ_FLOAT8_E8M0FNU) - CLQ_ONLY(CLQ_FLOAT8_E4M3FN))
#define CLQ_BYTE_FLOATS (CLQ_SMALL_FLOATS | CLQ_ONLY(CLQ_FLOAT8_E8M0FNU))
#define CLQ_ANY_DTYPE (CLQ_ONLY(CLQ_DTYPE_COUNT) - 1U - CLQ_OPTIONAL)

typedef struct {
    const char *name;      /* NumPy's */
    const char *stored_as; /* the OpenCL type that holds its bits */
    int size;
    char kind; /* NumPy's: b, i, u or f */
} clq_dtype_info;

extern const clq_dtype_info clq_dtypes[CLQ_DTYPE_COUNT];

/* Kernels never use double. */
static inline clq_dtype clq_computed_type(clq_dtype dtype) {
    return dtype == CLQ_FLOAT64 ? CLQ_FLOAT32 : dtype;
}

static inline bool clq_is_from_ml_dtypes(clq_dtype dtype) {
    return (CLQ_ONLY(dtype) & (CLQ_BYTE_FLOATS | CLQ_ONLY(CLQ_BFLOAT16))) != 0;
}

/* The unsigned type of the same size. */
clq_dtype clq_bits_of(clq_dtype dtype);

/* CLQ_ABSENT if there is no such type. */
clq_dtype clq_dtype_named(const char *name);
clq_text clq_dtype_set_text(clq_dtype_set set);

#endif
