/* The grouped product on Hopper, for codes or 16-bit floats and groups of GROUP_CHUNKS chunks,
 * where 4 stands for any multiple of 4.
 *
 * Asynchronous copies keep a ring of stages full. In each stage a warp takes 32 columns and a span
 * of 128 values of k. With float inputs, DEEP warps may share their columns and split k. */
#include "grouped/nvidia_fragments.h"
#include "nvidia/ampere.h"
#include "nvidia/large_shared.h"

#define SPAN 128
#define ACROSS (TILE_COLUMNS / 32)
#define DEEP (GROUP / 32 / ACROSS)
#define DOWN (TILE_ROWS / 8)
#define SPAN_GROUPS (4 / GROUP_CHUNKS)

/* In bytes. The padding keeps the lanes in different banks. */
#define WEIGHT_SPAN (SPAN * BITS / 8)
#define X_SPAN (SPAN * X_SIZE)
#define WEIGHT_PITCH (DEEP * WEIGHT_SPAN + 16)
#define X_PITCH (DEEP * X_SPAN + 16 * X_SIZE)
#define X_OFFSET (TILE_COLUMNS * WEIGHT_PITCH)
#define STAGE_SIZE (X_OFFSET + TILE_ROWS * X_PITCH)
#define STAGES (220 * 1024 / STAGE_SIZE < 8 ? 220 * 1024 / STAGE_SIZE : 8)
#define TOTALS_PITCH (TILE_COLUMNS + 4)

INLINE int own_span(void) { return warp_id() / ACROSS; }
INLINE int own_column(void) { return warp_id() % ACROSS * 32; }

/* `left` lines are left in the matrix, and `width` bytes of each. Nothing else is copied. */
INLINE void request_lines(uint to, int lines, int line_size, int pitch, __global const uchar *from,
                          long from_pitch, int left, long width) {
    const int chunks = line_size / 16;
    UNROLLED for (int first = 0; first < lines * chunks; first += GROUP) {
        const int own = first + (int)get_local_id(0), line = own / chunks,
                  within = own % chunks * 16;
        if (line < min(left, lines) && within < width)
            copy_async(to + line * pitch + within, from + line * from_pitch + within, true);
    }
}

INLINE int group_at(const grouped_product *job, int k) {
    k = min(k, job->depth - 1);
    return GROUP_CHUNKS < 4 ? k / (GROUP_CHUNKS * CHUNK) : (int)((uint)k / (uint)job->group_size);
}

INLINE void request_stage(uint shared, const grouped_product *job, tile at, int step) {
    const uint stage = shared + step % STAGES * STAGE_SIZE;
    const long spans = (long)step * DEEP, left = job->x_pitch / SPAN - spans;
    if (left > 0) {
        request_lines(stage, TILE_COLUMNS, DEEP * WEIGHT_SPAN, WEIGHT_PITCH,
                      (__global const uchar *)column_of(job, at.column) + spans * WEIGHT_SPAN,
                      4 * job->column_words, job->columns - at.column, left * WEIGHT_SPAN);
        request_lines(stage + X_OFFSET, TILE_ROWS, DEEP * X_SPAN, X_PITCH,
                      (__global const uchar *)x_row(job, at.row) + spans * X_SPAN,
                      job->x_pitch * X_SIZE, job->rows - at.row, left * X_SPAN);
        const int group = group_at(job, (int)(spans + own_span()) * SPAN + lane_id() % 4 * CHUNK);
        const long index = group_index(job, group, at.column + own_column() + lane_id());
        if (job->scales) prefetch_to_second_cache(job->scales + index);
        if (job->zero_points) prefetch_to_second_cache(job->zero_points + index);
    }
    commit_copies();
}

/* Of this lane's four columns, which are 8 apart. */
typedef struct {
    float scales[SPAN_GROUPS][4];
    int zero_points[SPAN_GROUPS][4];
} span_terms;

INLINE span_terms load_span_terms(const grouped_product *job, tile at, int k) {
    span_terms terms;
    UNROLLED for (int i = 0; i < 4 * SPAN_GROUPS; i++) {
        const int group = group_at(job, k + i / 4 * GROUP_CHUNKS * CHUNK);
        const int column = at.column + own_column() + i % 4 * 8 + lane_id() / 4;
        terms.scales[i / 4][i % 4] = scale_of_group(job, group, column);
        terms.zero_points[i / 4][i % 4] =
            job->zero_points ? job->zero_points[group_index(job, group, column)] : 0;
    }
    return terms;
}

INLINE void load_chunk(uint4 stored[2], uint span, int chunk) {
    if (BITS == 8) {
        const uint own = span + lane_id() % 16 * WEIGHT_PITCH + 32 * chunk + lane_id() / 16 * 16;
        UNROLLED for (int i = 0; i < 2; i++)
            stored[i] = load_matrices(own + 16 * i * WEIGHT_PITCH);
        return;
    }
    const uint4 words = load_matrices(span + lane_id() * WEIGHT_PITCH + 16 * chunk);
    stored[0] = (uint4)(words.lo, words.lo >> 4) & 0x0f0f0f0fu;
    stored[1] = (uint4)(words.hi, words.hi >> 4) & 0x0f0f0f0fu;
}

typedef struct {
    sum sums[DOWN][2][4];
    float totals[DOWN][2][4];
} progress;

/* Sums of codes must be whole groups' before they are scaled. */
INLINE void multiply_span(progress *held, uint stage, const span_terms *terms, bool ends_group) {
    const uint weights = stage + own_column() * WEIGHT_PITCH + own_span() * WEIGHT_SPAN;
    const uint x = stage + X_OFFSET + lane_id() / 4 * X_PITCH + own_span() * X_SPAN;
    UNROLLED for (int chunk = 0; chunk < SPAN / CHUNK; chunk++) {
        const int group = chunk / GROUP_CHUNKS;
        const int4 zero_points = vload4(0, terms->zero_points[group]) + stored_zero(BITS);
        const int2 by_sixteen[2] = {zero_points.lo, zero_points.hi};
        uint4 stored[2];
        load_chunk(stored, weights, chunk);
        multiply_chunk(held->sums, stored, by_sixteen, x + chunk * CHUNK * X_SIZE, X_PITCH);
        if ((chunk + 1) % GROUP_CHUNKS || !ends_group) continue;
        UNROLLED for (int i = 0; i < 8 * DOWN; i++) {
            sum *own = &held->sums[i / 8][i / 4 % 2][i % 4];
            float *total = &held->totals[i / 8][i / 4 % 2][i % 4];
            const float scale = terms->scales[group][i / 2 % 4];
            *total =
                X_IS(dtype_int8) ? *total + (float)*own * scale : fma((float)*own, scale, *total);
            *own = 0;
        }
    }
}

INLINE void finish_tile(const grouped_product *job, tile at, const progress *held,
                        __local float *parts) {
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLLED for (int i = 0; i < 8 * DOWN; i++) {
        const int row = i / 8 * 8 + lane_id() % 4 * 2 + i % 2;
        parts[(own_span() * TILE_ROWS + row) * TOTALS_PITCH + own_column() + i / 2 % 4 * 8 +
              lane_id() / 4] = held->totals[i / 8][i / 4 % 2][i % 4];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    NOT_UNROLLED for (int own = 4 * get_local_id(0); own < TILE_ROWS * TILE_COLUMNS;
                      own += 4 * GROUP) {
        const int row = own / TILE_COLUMNS, column = own % TILE_COLUMNS;
        __local const float4 *first = (__local const float4 *)(parts + row * TOTALS_PITCH + column);
        float4 totals = *first;
        UNROLLED for (int span = 1; span < DEEP; span++)
            totals += first[span * TILE_ROWS * TOTALS_PITCH / 4];
        finish_totals(job, at.row + row, at.column + column, totals);
    }
}

KERNEL run(GROUPED_PRODUCT) {
    uint shared;
    DECLARE_LARGE_SHARED(shared, STAGES * STAGE_SIZE);
    const grouped_product job = THIS_GROUPED_PRODUCT;
    const tile at = tile_at(&job, (long)get_group_id(0));
    NOT_UNROLLED for (int step = 0; step < STAGES - 1; step++)
        request_stage(shared, &job, at, step);
    span_terms upcoming = load_span_terms(&job, at, own_span() * SPAN);
    progress held = {0};
    NOT_UNROLLED for (int step = 0; step <= (job.depth - 1) / (DEEP * SPAN); step++) {
        const int k = (step * DEEP + own_span()) * SPAN;
        const span_terms terms = upcoming;
        upcoming = load_span_terms(&job, at, k + DEEP * SPAN);
        __asm__ volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        barrier(CLK_LOCAL_MEM_FENCE);
        request_stage(shared, &job, at, step + STAGES - 1);
        const bool ends_group = !X_IS(dtype_int8) || GROUP_CHUNKS < 4 || k + SPAN >= job.depth ||
                                (k + SPAN) % job.group_size == 0;
        if (k < job.depth)
            multiply_span(&held, shared + step % STAGES * STAGE_SIZE, &terms, ends_group);
    }
    finish_tile(&job, at, &held, SHARED_AT(float, shared));
}
