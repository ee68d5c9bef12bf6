/* Arithmetic on sizes, which are 64-bit and never negative. */
#ifndef CLQ_BASE_SIZE_H
#define CLQ_BASE_SIZE_H

#include <stdint.h>

#define CLQ_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Larger than any allocation, yet small enough to round up or add to without overflow. */
#define CLQ_TOO_LARGE (INT64_C(1) << 61)

static inline int64_t clq_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t clq_max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t clq_divide_up(int64_t size, int64_t step) {
    return size / step + (size % step != 0);
}
static inline int64_t clq_round_up(int64_t size, int64_t step) {
    return clq_divide_up(size, step) * step;
}

/* Saturates at CLQ_TOO_LARGE, so that an overflow ends as a refused allocation. */
static inline int64_t clq_times(int64_t a, int64_t b) {
    return b != 0 && a > CLQ_TOO_LARGE / b ? CLQ_TOO_LARGE : a * b;
}

#endif
