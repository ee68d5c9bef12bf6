/* Arm's matrix multiply, as Compute Library's MMUL kernels use it: 16 items share 4 x 4 blocks. An
 * element of the instruction is one run: a float, or a word of four codes. */
#include "arch/arm/mmul.h"
#include "gemm/blocks/operands.h"

#ifdef FLOAT
#define ELEMENT(line, steps, run, depth) \
    ((run) < (depth) ? as_uint(WIDEN_ONE(FLOAT)((line)[(run) * (steps).run_step])) : 0)

INLINE int multiply_add(mmul_unit unit, uint a, uint b, int sum) {
    return as_int(mmul_float32(unit, as_float(a), as_float(b), as_float(sum)));
}
#else
#define ELEMENT(line, steps, run, depth) \
    word_at((__global const uchar *)(line) + (run) * (steps).run_step, (steps).depth_step, \
            (depth) - 4 * (run))

INLINE uint word_at(__global const uchar *first, long step, int count) {
    if (step == 1 && count >= 4) return as_uint(vload4(0, first));
    uchar codes[4];
    UNROLLED for (int i = 0; i < 4; i++)
        codes[i] = i < count ? first[i * step] : 0;
    return as_uint(vload4(0, codes));
}

INLINE int multiply_add(mmul_unit unit, uint a, uint b, int sum) {
    return IS_SIGNED(A) ? mmul_int8(unit, a, b, sum) : mmul_uint8(unit, a, b, sum);
}
#endif

/* The offsets' terms need each row's and each column's sum, which are products with ones. So codes
 * have one more row and one more column. */
#ifdef FLOAT
#define EXTRA 0
#else
#define EXTRA 1
#endif
#define ONES 0x01010101u

INLINE intv row_of_results(int sums[TILE_ROWS + EXTRA][TILE_COLUMNS + EXTRA], int row,
                           uint2 offsets) {
    uint lanes[LANES] = {0};
    UNROLLED for (int column = 0; column < TILE_COLUMNS; column++) {
        lanes[column] = (uint)sums[row][column];
#if EXTRA
        lanes[column] +=
            offsets.x * (uint)sums[TILE_ROWS][column] + offsets.y * (uint)sums[row][TILE_COLUMNS];
#endif
    }
    return AS(int)(VLOAD(0, lanes));
}

KERNEL run(BLOCK_PRODUCT) {
    DECLARE_MMUL(unit);
    const product job = THIS_PRODUCT;
    const layout a = LAYOUT_OF(a), b = LAYOUT_OF(b), result = LAYOUT_OF(result);
    tile at = tile_in_rows(&job, (long)get_group_id(0), 4);
    at.row += mmul_row() * TILE_ROWS;
    at.column += mmul_column() * TILE_COLUMNS;
    const block own = block_at(&job, &a, &b, at);

    int sums[TILE_ROWS + EXTRA][TILE_COLUMNS + EXTRA] = {{0}};
    for (int run = 0; run * RUN < job.depth; run += 4) {
        uint columns[TILE_COLUMNS + EXTRA];
        UNROLLED for (int i = 0; i < TILE_COLUMNS + EXTRA; i++) {
            __global const STORED(B) *line =
                own.first_column + min(i, own.columns - 1) * b.line_step;
            columns[i] = i < TILE_COLUMNS ? ELEMENT(line, b, run + mmul_row(), job.depth) : ONES;
        }
        UNROLLED_UNLESS_EMULATED for (int row = 0; row < TILE_ROWS + EXTRA; row++) {
            const uint element =
                row < TILE_ROWS ? ELEMENT(own.rows[row], a, run + mmul_column(), job.depth) : ONES;
            UNROLLED_UNLESS_EMULATED for (int i = 0; i < TILE_COLUMNS + EXTRA; i++) {
                sums[row][i] = multiply_add(unit, element, columns[i], sums[row][i]);
            }
        }
    }
    const uint2 offsets = as_uint2(code_offsets);
    intv finished[TILE_ROWS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
        finished[row] = AS(int)(AS(uint)(row_of_results(sums, row, offsets)) +
                                (uint)job.depth * offsets.x * offsets.y);
    }
    finish_block(&job, &own, &result, finished);
}
