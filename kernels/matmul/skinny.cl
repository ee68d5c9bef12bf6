/* A skinny product of codes, on any device. An item computes TILE_ROWS x LANES results. Its
 * vectors run across b's columns, or with ALONG_K down each of them. */
#include "matmul/centred_product.h"
#include "matmul/unpacked.h"

/* A row or a column whose codes are contiguous. The zero point is flipped like them. */
typedef struct {
    __global const uchar *codes;
    int flip, zero_point;
} line;

INLINE int centred(line of, int k) { return (of.codes[k] ^ of.flip) - of.zero_point; }

INLINE int16 centred_16(line of, int k) {
    return (convert_int16(vload16(0, of.codes + k)) ^ of.flip) - of.zero_point;
}

INLINE uint dot_of_lines(line a, line b, int depth) {
    uint16 sums = 0;
    int k = 0;
    for (; k + 16 <= depth; k += 16) sums += as_uint16(centred_16(a, k) * centred_16(b, k));
    const uint8 eight = sums.lo + sums.hi;
    const uint4 four = eight.lo + eight.hi;
    uint sum = four.x + four.y + four.z + four.w;
    for (; k < depth; k++) sum += (uint)(centred(a, k) * centred(b, k));
    return sum;
}

INLINE intv dots_with_columns(const product *job, tile at, line row, int flip, intv zero_points) {
    int zeros[LANES];
    uint sums[LANES] = {0};
    VSTORE(zero_points, 0, zeros);
    NOT_UNROLLED for (int lane = 0; lane < min(LANES, job->columns - at.column); lane++) {
        const line column = {b_column(job, at, lane), flip, zeros[lane]};
        sums[lane] = dot_of_lines(row, column, job->depth);
    }
    return AS(int)(VLOAD(0, sums));
}

KERNEL run(PRODUCT, ZERO_POINTS) {
    const product job = THIS_PRODUCT;
    const long index = (long)get_global_id(0);
    if (index >= tile_count(&job, TILE_ROWS, TILE_COLUMNS)) return;
    const tile at = tile_at(&job, index, TILE_ROWS, TILE_COLUMNS);

    const intv column_zeros = flipped(column_zero_points(&job, at, PARAMETER_OF(b_zero)), flips.y);
    line rows[TILE_ROWS];
    intv sums[TILE_ROWS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        const int zero_point = row_zero_point(&job, at, PARAMETER_OF(a_zero), row) ^ flips.x;
        const line codes = {a_row(&job, at, row), flips.x, zero_point};
        rows[row] = codes;
        sums[row] = ALONG_K ? dots_with_columns(&job, at, codes, flips.y, column_zeros) : 0;
    }
    for (int k = 0; !ALONG_K && k < job.depth; k++) {
        const intv weights = flipped(read_unpacked(&job, at, k), flips.y) - column_zeros;
        UNROLLED for (int row = 0; row < TILE_ROWS; row++)
            sums[row] = AS(int)(AS(uint)(sums[row]) + AS(uint)(weights * centred(rows[row], k)));
    }
    finish_tile(&job, at, sums);
}
