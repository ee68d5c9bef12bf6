/* Each group's sum of codes is made in an accumulator of any width, one product at a time. It reads
 * either layout, as PANEL_LOG2 says. An item computes a few rows of LANES columns. */
#include "accumulator/accumulator.h"
#include "grouped/product.h"

INLINE uintv words_at(const grouped_product *job, int column, int k) {
    uint words[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++) {
        const int own = PANEL_LOG2 ? column + lane : min(column + lane, job->columns - 1);
        words[lane] = job->words[word_index(own, word_of(k), job->column_words, PANEL_LOG2)];
    }
    return VLOAD(0, words);
}

KERNEL run(GROUPED_PRODUCT, RULE) {
    const grouped_product job = THIS_GROUPED_PRODUCT;
    const rule by = THIS_RULE;
    const tile at = tile_at(&job, (long)get_global_id(0));
    if (!at.exists) return;

    floatv totals[TILE_ROWS];
    accumulator sums[TILE_ROWS];
    uintv words = 0;
    FOR_EACH_ROW (row, TILE_ROWS) totals[row] = 0.0f;
    for (int group = 0, k = 0; k < job.depth; group++) {
        const intv zero_points = zero_point_fields(&job, group, at.column);
        FOR_EACH_ROW (row, TILE_ROWS) sums[row] = starting_from(&by, 0);
        for (int end = group_end(&job, k), taken = 0; k < end; k++) {
            if (k % 4 == 0) words = words_at(&job, at.column, k);
            const intv weights = AS(int)(words >> shift_of(k) & FIELD_MASK) - zero_points;
            FOR_EACH_ROW (row, TILE_ROWS)
                add_products(&sums[row], &by, (int)x_row(&job, at.row + row)[k] * weights);
            if (completes_block(&by, &taken)) {
                FOR_EACH_ROW (row, TILE_ROWS) end_block(&sums[row], &by);
            }
        }
        const floatv scales = scales_of_group(&job, group, at.column);
        FOR_EACH_ROW (row, TILE_ROWS) {
            if (!ONLY_SATURATES) end_block(&sums[row], &by);
            totals[row] += CONVERT(float)(sums[row].sum) * scales;
        }
    }
    NOT_UNROLLED for (int row = 0; row < TILE_ROWS; row++)
        finish_totals(&job, at.row + row, at.column, totals[row]);
}
