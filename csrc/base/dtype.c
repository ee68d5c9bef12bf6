#include "base/dtype.h"

#include <string.h>

const clq_dtype_info clq_dtypes[CLQ_DTYPE_COUNT] = {
    [CLQ_ABSENT] = {"None", "uchar", 1, '\0'},
    [CLQ_BOOL] = {"bool", "uchar", 1, 'b'},
    [CLQ_INT8] = {"int8", "char", 1, 'i'},
    [CLQ_UINT8] = {"uint8", "uchar", 1, 'u'},
    [CLQ_INT16] = {"int16", "short", 2, 'i'},
    [CLQ_UINT16] = {"uint16", "ushort", 2, 'u'},
    [CLQ_INT32] = {"int32", "int", 4, 'i'},
    [CLQ_UINT32] = {"uint32", "uint", 4, 'u'},
    [CLQ_INT64] = {"int64", "long", 8, 'i'},
    [CLQ_UINT64] = {"uint64", "ulong", 8, 'u'},
    [CLQ_FLOAT32] = {"float32", "float", 4, 'f'},
    [CLQ_FLOAT16] = {"float16", "ushort", 2, 'f'},
    [CLQ_BFLOAT16] = {"bfloat16", "ushort", 2, 'f'},
    [CLQ_FLOAT64] = {"float64", "ulong", 8, 'f'},
    [CLQ_FLOAT8_E4M3FN] = {"float8_e4m3fn", "uchar", 1, 'f'},
    [CLQ_FLOAT8_E5M2] = {"float8_e5m2", "uchar", 1, 'f'},
    [CLQ_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", "uchar", 1, 'f'},
    [CLQ_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", "uchar", 1, 'f'},
    [CLQ_FLOAT8_E4M3] = {"float8_e4m3", "uchar", 1, 'f'},
    [CLQ_FLOAT8_E3M4] = {"float8_e3m4", "uchar", 1, 'f'},
    [CLQ_FLOAT8_E4M3B11FNUZ] = {"float8_e4m3b11fnuz", "uchar", 1, 'f'},
    [CLQ_FLOAT6_E2M3FN] = {"float6_e2m3fn", "uchar", 1, 'f'},
    [CLQ_FLOAT6_E3M2FN] = {"float6_e3m2fn", "uchar", 1, 'f'},
    [CLQ_FLOAT4_E2M1FN] = {"float4_e2m1fn", "uchar", 1, 'f'},
    [CLQ_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", "uchar", 1, 'f'},
};

clq_dtype clq_dtype_named(const char *name) {
    for (int dtype = CLQ_BOOL; dtype < CLQ_DTYPE_COUNT; dtype++) {
        if (strcmp(clq_dtypes[dtype].name, name) == 0) return (clq_dtype)dtype;
    }
    return CLQ_ABSENT;
}

clq_text clq_dtype_set_text(clq_dtype_set set) {
    const int count = __builtin_popcount(set & ~CLQ_OPTIONAL);
    clq_text text = {""};
    int listed = 0;
    for (int dtype = CLQ_BOOL; dtype < CLQ_DTYPE_COUNT; dtype++) {
        if (set & CLQ_ONLY(dtype)) clq_text_list(&text, clq_dtypes[dtype].name, listed++, count);
    }
    return text;
}

clq_dtype clq_bits_of(clq_dtype dtype) {
    switch (clq_dtypes[dtype].size) {
    case 1: return CLQ_UINT8;
    case 2: return CLQ_UINT16;
    case 4: return CLQ_UINT32;
    default: return CLQ_UINT64;
    }
}
