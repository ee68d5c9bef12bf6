/* general/ordered_sums.cl for a GPU, where the products are fused and no filter has a shift. A
 * group shares a tile through local memory, and each item holds 8 places of 4 filters. */
#include "common/types.h"

#define DEPTH 16
#define HELD 8
#define ITEM_ROWS (GROUP / 16)
#define PLACES (HELD * ITEM_ROWS)
#define FILTERS 64
#define PITCH (PLACES + 4) /* against bank conflicts */
#define WEIGHT_ROWS (GROUP / FILTERS)

KERNEL run(INPUT(float, x), INPUT(float, w), INPUT(float, bias), INPUT(int, starts),
           INPUT(int, terms), OUTPUT(float, result), long image_size, long start_count,
           long term_count, long place_count, long filter_count) {
    __local float inputs[DEPTH * PITCH] __attribute__((aligned(16)));
    __local float weights[DEPTH * FILTERS] __attribute__((aligned(16)));
    __local long images[PLACES];
    __local uint firsts[PLACES];
    __local int ends[DEPTH];
    const int item = (int)get_local_id(0), row = item / 16, column = item % 16;
    const long across = (filter_count + FILTERS - 1) / FILTERS;
    const long first_place = (long)get_group_id(0) / across * PLACES;
    const long first_filter = (long)get_group_id(0) % across * FILTERS;
    const long own_filter = min(first_filter + item % FILTERS, filter_count - 1);
    const uint last = (uint)(image_size - 1);
    if (item < PLACES) {
        const long place = min(first_place + item, place_count - 1);
        images[item] = place / start_count * image_size;
        firsts[item] = (uint)TENSOR(starts)[place % start_count];
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    /* The last term ends a run, so those that repeat it after that are never added. */
    float4 runs[HELD], totals[HELD];
    UNROLLED for (int i = 0; i < HELD; i++)
        runs[i] = totals[i] = 0.0f;
    for (long first = 0; first < term_count; first += DEPTH) {
        const long term = min(first + column, term_count - 1);
        const uint offset = (uint)TENSOR(terms)[2 * term];
        if (row == 0) ends[column] = first + column < term_count && TENSOR(terms)[2 * term + 1];
        UNROLLED for (int i = 0; i < HELD; i++) {
            const int place = row + i * ITEM_ROWS;
            inputs[column * PITCH + place] =
                TENSOR(x)[images[place] + min(firsts[place] + offset, last)];
        }
        UNROLLED for (int i = 0; i < DEPTH; i += WEIGHT_ROWS) {
            const long own_term = min(first + i + item / FILTERS, term_count - 1);
            weights[i * FILTERS + item] = TENSOR(w)[own_term * filter_count + own_filter];
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLLED for (int step = 0; step < DEPTH; step++) {
            __local const float4 *own = (__local const float4 *)(inputs + step * PITCH) + 2 * row;
            const float4 low = own[0], high = own[1];
            const float held[HELD] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            const float4 factors = ((__local const float4 *)(weights + step * FILTERS))[column];
            UNROLLED for (int i = 0; i < HELD; i++)
                runs[i] = fma((float4)(held[i]), factors, runs[i]);
            if (!ends[step]) continue;
            UNROLLED for (int i = 0; i < HELD; i++) {
                totals[i] += runs[i];
                runs[i] = 0.0f;
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    const long filter = first_filter + 4 * column;
    UNROLLED for (int i = 0; i < HELD; i++) {
        const long place = first_place + HELD * row + i;
        const float sums[4] = {totals[i].x, totals[i].y, totals[i].z, totals[i].w};
        UNROLLED for (int lane = 0; lane < 4; lane++) {
            if (place < place_count && filter + lane < filter_count) {
                TENSOR(result)
                [place * filter_count + filter + lane] = sums[lane] + TENSOR(bias)[filter + lane];
            }
        }
    }
}
