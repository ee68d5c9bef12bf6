/* Mali's cooperative matrix multiply. b's layout is contiguous columns.
 *
 * Four blocks of 16 items, 2 x 2, share a 32 x 32 tile. Any order of k gives the same sums, so each
 * of the instruction's four depths stands for its own 16 of a step's 64 codes, and an item's loads
 * are whole vectors. */
#include "arch/arm/mmul.h"
#include "common/same_sign.h"
#include "matmul/squares.h"

#if IS_SIGNED(B)
#define mmul_codes mmul_int8
#else
#define mmul_codes mmul_uint8
#endif

KERNEL run(PRODUCT) {
    DECLARE_MMUL(unit);
    const product job = THIS_PRODUCT;
    const tile at = tile_at(&job, (long)get_group_id(0), TILE_ROWS, TILE_COLUMNS);
    const int block = (int)get_local_id(0) / 16;
    const int top = block / 2 * 16 + mmul_row() * 4, left = block % 2 * 16 + mmul_column() * 4;

    held_sums sums = {{{0}}};
    for (int k = 0; k < job.b_depth; k += 64) {
        uint a[4][4], b[4];
        UNROLLED for (int row = 0; row < 4; row++)
            read_row(a[row], &job, at, top + row, k + 16 * mmul_column());
        UNROLLED_UNLESS_EMULATED for (int column = 0; column < 4; column++) {
            read_column(b, &job, at, left + column, k + 16 * mmul_row());
            UNROLLED_UNLESS_EMULATED for (int i = 0; i < 16; i++) {
                int *sum = &sums.of[i % 4][column];
                *sum = mmul_codes(unit, a[i % 4][i / 4], b[i / 4], *sum);
            }
        }
    }
    finish_held(&job, at, top, left, &sums);
}
