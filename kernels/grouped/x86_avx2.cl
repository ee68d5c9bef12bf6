/* AVX2 on PoCL, for codes of x and groups of whole chunks: two instructions for 32 products.
 *
 * vpmaddubsw adds pairs of unsigned-by-signed products in 16 bits. With fields below 16, a whole
 * chunk's pairs add up there without overflow: 8 * 2 * 15 * 128 < 2**15. A field of 8 bits goes as
 * two halves. Zero points come off afterwards, times the sum of x over the group, which takes the
 * offset of offset binary with them. */
#include "arch/cpu.h"
#include "arch/x86/avx2.h"
#include "grouped/product.h"

#define PANELS (TILE_COLUMNS / PANEL)

typedef struct {
    int8 of[TILE_ROWS][2];
} panel_sums;

INLINE int8 widened(short16 pairs, short factor) { return vpmaddwd(pairs, (short16)(factor)); }

INLINE void add_chunk(panel_sums *sums, int count, __global const char *const *rows, long k,
                      __global const uint *words, int nibble) {
    short16 pairs[TILE_ROWS][2];
    FOR_EACH_ROW (row, count) pairs[row][0] = pairs[row][1] = 0;
    UNROLLED for (int step = 0; step < CHUNK; step += 4) {
        __global const uint *word = words + word_of(step) * PANEL;
        const uint shift = shift_of(step) + 4 * nibble;
        const uint8 left = LOW_NIBBLES(vload8(0, word) >> shift);
        const uint8 right = LOW_NIBBLES(vload8(1, word) >> shift);
        FOR_EACH_ROW (row, count) {
            const int8 codes = as_int8((float8)(*(__global const float *)(rows[row] + k + step)));
            pairs[row][0] = vpmaddubsw_vpaddw(pairs[row][0], left, codes);
            pairs[row][1] = vpmaddubsw_vpaddw(pairs[row][1], right, codes);
        }
    }
    FOR_EACH_ROW (row, count) {
        sums->of[row][0] += widened(pairs[row][0], nibble ? 16 : 1);
        sums->of[row][1] += widened(pairs[row][1], nibble ? 16 : 1);
    }
}

INLINE void add_chunks(panel_sums *sums, int count, __global const char *const *rows,
                       __global const uint *panel, long k, long end) {
    __global const uint *words = panel + (long)word_of(k) * PANEL;
    NOT_UNROLLED for (; k < end; k += CHUNK, words += CHUNK_WORDS * PANEL) {
        NOT_UNROLLED for (int nibble = 0; nibble < FIELD_BITS / 4; nibble++)
            add_chunk(sums, count, rows, k, words, nibble);
    }
}

HOLDS_ASSEMBLY void add_group(panel_sums *sums, int count, __global const char *const *rows,
                              __global const uint *panel, long k, long end) {
    if (count == 1) {
        add_chunks(sums, 1, rows, panel, k, end);
    } else {
        add_chunks(sums, TILE_ROWS, rows, panel, k, end);
    }
}

INLINE int sum_of_codes(__global const char *row, long k, long end) {
    int8 sums = 0;
    NOT_UNROLLED for (; k < end; k += CHUNK) {
        const short16 pairs = as_short16(vload8(0, (__global const int *)(row + k)));
        sums += widened((pairs << 8 >> 8) + (pairs >> 8), 1);
    }
    const int4 halves = sums.lo + sums.hi;
    return halves.x + halves.y + halves.z + halves.w;
}

KERNEL run(GROUPED_PRODUCT) {
    const grouped_product job = THIS_GROUPED_PRODUCT;
    const tile at = tile_at(&job, (long)get_global_id(0));
    if (!at.exists) return;
    const int count = min(job.rows - at.row, TILE_ROWS);
    const int panels = min((job.columns - at.column - 1) / PANEL + 1, PANELS);

    __global const char *rows[TILE_ROWS];
    floatv totals[PANELS][TILE_ROWS] = {{0.0f}};
    UNROLLED for (int row = 0; row < TILE_ROWS; row++)
        rows[row] = x_row(&job, at.row + row);
    for (int group = 0, k = 0, end; k < job.depth; group++, k = end) {
        end = group_end(&job, k);
        int code_sums[TILE_ROWS] = {0};
        NOT_UNROLLED for (int row = 0; row < count; row++)
            code_sums[row] = sum_of_codes(rows[row], k, end);
        NOT_UNROLLED for (int i = 0; i < panels; i++) {
            const int column = at.column + i * PANEL;
            const intv zero_points = zero_point_fields(&job, group, column);
            panel_sums sums;
            UNROLLED for (int row = 0; row < TILE_ROWS; row++) {
                const intv start = zero_points * -code_sums[row];
                sums.of[row][0] = start.lo;
                sums.of[row][1] = start.hi;
            }
            add_group(&sums, count, rows, panel_of(&job, column), k, end);
            const floatv factors = scales_of_group(&job, group, column);
            UNROLLED for (int row = 0; row < TILE_ROWS; row++)
                totals[i][row] +=
                    convert_float16((int16)(sums.of[row][0], sums.of[row][1])) * factors;
        }
    }
    NOT_UNROLLED for (int i = 0; i < count * panels; i++) {
        const int row = i / panels, panel = i % panels;
        finish_totals(&job, at.row + row, at.column + panel * PANEL, totals[panel][row]);
    }
}
