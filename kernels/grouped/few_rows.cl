/* For GPUs, when x has too few rows to fill a tile and groups are whole chunks, or with
 * SCALES_WEIGHTS whole halves of one.
 *
 * Items split k as well as the columns, and leave each chunk's sum and scale in local memory. Then
 * one item for each row and 4 columns takes them in order, as the arithmetic demands. */
#include "grouped/scaled_weights.h"

#define COLUMN_ITEMS (GROUP / TILE_COLUMNS)
#define ITEM_CHUNKS 4 /* so that an item reads 64 bytes or more on end */
#define ROUND_CHUNKS (COLUMN_ITEMS * ITEM_CHUNKS)

INLINE float add_products(float sum, __global const float *x, float4 weights) {
#pragma OPENCL FP_CONTRACT ON
    const float4 inputs = *(__global const float4 *)x;
    sum += inputs.x * weights.x;
    sum += inputs.y * weights.y;
    sum += inputs.z * weights.z;
    return sum + inputs.w * weights.w;
}

INLINE void sum_chunk(__local float (*results)[TILE_COLUMNS], int count, const grouped_product *job,
                      const weight_meaning *meaning, tile at, int line, int chunk, int group) {
    const int k = chunk * CHUNK;
#ifdef SCALES_WEIGHTS
    weight_terms terms[2];
    UNROLLED for (int i = 0; i < 2; i++) {
        const int own = min(k + i * CHUNK / 2, job->depth - 1) / job->group_size;
        terms[i] = terms_of_group(job, meaning, own, at.column + line);
    }
#else
    const int zero_point = zero_point_field(job, group, at.column + line);
#endif
    __global const uint4 *source = (__global const uint4 *)column_of(job, at.column + line);
    uint words[CHUNK_WORDS];
    UNROLLED for (int i = 0; i < CHUNK_WORDS / 4; i++)
        vstore4(source[chunk * (CHUNK_WORDS / 4) + i], i, words);
    float sums[TILE_ROWS] = {0.0f};
    UNROLLED for (int step = 0; step < CHUNK; step += 4) {
        const uint word = words[word_of(step)] >> shift_of(step);
#ifdef SCALES_WEIGHTS
        const float4 weights = SCALED(four_values(meaning->values, word), terms[2 * step / CHUNK]);
#else
        const float4 weights = decode_four_of_group(word, zero_point);
#endif
        FOR_EACH_ROW (row, count)
            sums[row] = add_products(sums[row], x_row(job, at.row + row) + k + step, weights);
    }
    FOR_EACH_ROW (row, count) results[row][line] = sums[row];
}

KERNEL run(GROUPED_PRODUCT ANY_WEIGHT_MEANING) {
    __local float sums[ROUND_CHUNKS][TILE_ROWS][TILE_COLUMNS] __attribute__((aligned(16)));
    __local float factors[ROUND_CHUNKS][TILE_COLUMNS] __attribute__((aligned(16)));
    const grouped_product given = THIS_GROUPED_PRODUCT, job = as_summed(given);
    DECLARE_MEANING(meaning);
    const tile at = tile_at(&job, (long)get_group_id(0));
    const int self = (int)get_local_id(0);
    const int line = self % TILE_COLUMNS, first = self / TILE_COLUMNS * ITEM_CHUNKS;
    const int row = self / (TILE_COLUMNS / 4), left = self % (TILE_COLUMNS / 4) * 4;
    const int count = min(job.rows - at.row, TILE_ROWS);
    const int chunks = (job.depth + CHUNK - 1) / CHUNK, group_chunks = job.group_size / CHUNK;

    float4 totals = 0.0f;
    int4 earlier = 0;
    int end = min(group_chunks, chunks);
    for (int base = 0; base < chunks; base += ROUND_CHUNKS) {
        const int length = min(chunks - base, ROUND_CHUNKS);
        for (int i = first; i < min(first + ITEM_CHUNKS, length); i++) {
            const int group = (base + i) / group_chunks;
            factors[i][line] = scale_of_group(&job, group, at.column + line);
            if (count == 1) {
                sum_chunk(sums[i], 1, &given, &meaning, at, line, base + i, group);
            } else {
                sum_chunk(sums[i], TILE_ROWS, &given, &meaning, at, line, base + i, group);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int i = 0; i < (row < count ? length : 0); i++) {
            const bool ends_group = base + i + 1 == end;
            add_run(&totals, &earlier, *(__local const float4 *)&sums[i][row][left],
                    *(__local const float4 *)&factors[i][left], job.x_is_codes, ends_group);
            if (ends_group) end = min(end + group_chunks, chunks);
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }
    if (row < count) finish_totals(&job, at.row + row, at.column + left, totals);
}
