#include "ops/common/known_product.h"

#include <string.h>

#include "ops/common/checks.h"

enum { M = CLQ_KNOWN_ROWS, N = CLQ_KNOWN_COLUMNS, K = CLQ_KNOWN_DEPTH };

/* Of a whole number below 2048. */
static uint16_t half_bits(int value) {
    const float scaled = (float)value * 0x1p-112F; /* which leaves float16's exponent */
    uint32_t bits;
    memcpy(&bits, &scaled, sizeof bits);
    return (uint16_t)((bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff));
}

static void store(clq_dtype dtype, char *values, int index, int value) {
    union {
        int8_t code;
        uint16_t half;
        int32_t sum;
        float floating;
    } element = {.sum = value};
    if (dtype == CLQ_INT8) element.code = (int8_t)value;
    if (dtype == CLQ_FLOAT16) element.half = half_bits(value);
    if (dtype == CLQ_FLOAT32) element.floating = (float)value;
    const size_t size = (size_t)clq_dtypes[dtype].size;
    memcpy(values + (size_t)index * size, &element, size);
}

bool clq_check_known_product(clq_call *call, clq_context *context, clq_dtype dtype, int panel,
                             int b_rows, clq_status *status) {
    int8_t pattern[(M + N) * K];
    char a[4 * M * K], b[4 * K * N], expected[4 * M * N];
    clq_fill_with_pattern(pattern, CLQ_COUNT(pattern));
    for (int i = 0; i < M * N; i++) {
        const int row = i / N, column = i % N;
        int sum = 0;
        for (int k = 0; k < K; k++) {
            const int left = pattern[row * K + k] / 32, right = pattern[(M + column) * K + k] / 32;
            store(dtype, a, row * K + k, left);
            store(dtype, b, (column / panel * K + k) * panel + column % panel, right);
            sum += left * right;
        }
        store(dtype == CLQ_INT8 ? CLQ_INT32 : dtype, expected, i, sum);
    }
    call->arguments.operands[0] = clq_tensor_of(dtype, &(clq_shape){2, {M, K}});
    call->arguments.operands[1] = clq_tensor_of(dtype, &(clq_shape){2, {b_rows, K * N / b_rows}});
    call->arguments.operands[0].host = a;
    call->arguments.operands[1].host = b;
    return clq_call_expect(call, context, expected, status);
}
