/* The rows of a micro-tile whose sums are complete, on their way through the epilogue. A variant
 * whose products leave the vector units idle defines FINISHES_LATE, and works the backlog off while
 * it multiplies the next micro-tile. */
#pragma once
#include "matmul/cpu_panel.h"

typedef struct backlog {
    column_terms columns[PANEL / LANES];
    const product *job;
    tile at; /* the panel's corner */
    int row, end;
    const row_sums *sums; /* of `row` */
    long ahead;           /* from a result to the next micro-tile's */
} backlog;

#if defined(HALF_EVEN_BYTES) && defined(__AVX2__)
#ifndef WORDS
#define WORDS 16
#endif
#include "epilogue/cpu_post_ops.h"

/* The post-ops take unsigned codes. */
INLINE void follow_with_post_ops(const epilogue *stage, line *codes, const line *others,
                                 int count) {
    const int sign_bit = 128 * IS_SIGNED(RESULT);
#ifdef RESIDUAL
    binary_rule rule = stage->post.rule;
    rule.codes += sign_bit, rule.output.z += sign_bit;
    combine_lines(&rule, codes, others, count);
#endif
#ifdef LOOKUP
    look_up_lines(stage->post.table, codes, count);
#else
    for (int i = 0; sign_bit && i < count; i++) codes[i] ^= line_of_byte(sign_bit);
#endif
}

/* A row of a panel is one line of codes. One copy of this serves all its callers. */
static __attribute__((noinline)) void work_off(backlog *restrict waiting, int most) {
    const product *restrict job = waiting->job;
    const tile at = waiting->at;
    const int count = job->columns - at.column, rows = min(most, waiting->end - waiting->row);
    const int3 codes_from_0 = job->stage.codes.xyz + 128 * IS_SIGNED(RESULT);
    const line_stage limits = {HALF_EVEN, codes_from_0.x, codes_from_0.y, codes_from_0.z};
    const long first = result_index(job, at, waiting->row, 0);
    line codes[MR], others[MR];
    NOT_UNROLLED for (long row = 0, index = first; row < rows; row++, index += job->columns) {
        const row_terms terms = row_terms_at(job, at, waiting->row + row);
        int16 sums[4];
        quarter_scales scale[4];
        FOR_EACH_QUARTER (i) {
            const column_terms *columns = &waiting->columns[i];
            sums[i] = centred_sums(&job->stage, &terms, columns, waiting->sums[row].of[i]);
            scale[i].factor = as_int16(columns->scale.as_float32);
        }
        codes[row] = in_plain_order(half_even_line(limits, sums, scale));
        PREFETCH_TO_L2(job->stage.result + index + waiting->ahead + PANEL - 1);
#ifdef RESIDUAL
        __global const uchar *residual = (__global const uchar *)job->stage.post.residual + index;
        PREFETCH_TO_L2(residual + 2 * PANEL - 1);
        PREFETCH_TO_L2(residual + waiting->ahead + PANEL - 1);
        others[row] = read_up_to(residual, count) ^ line_of_byte(128 * IS_SIGNED(RESULT));
#endif
    }
    follow_with_post_ops(&job->stage, codes, others, rows);
    NOT_UNROLLED for (long row = 0, index = first; row < rows; row++, index += job->columns)
        write_up_to((__global uchar *)job->stage.result + index, count, codes[row]);
    waiting->row += rows;
    waiting->sums += rows;
}
#else
/* One copy of the epilogue serves all its callers. */
static __attribute__((noinline)) void work_off(backlog *restrict waiting, int most) {
    const product *restrict job = waiting->job;
    const tile at = waiting->at;
    const int count = job->columns - at.column;
    const int end = min(waiting->row + divide_up(most, PLANES) * PLANES, waiting->end);
    const row_sums *sums = waiting->sums;
    long index = result_index(job, at, waiting->row, 0);
    for (int row = waiting->row; row < end; row += PLANES, sums += PLANES, index += job->columns) {
        const row_terms terms = row_terms_at(job, at, row);
        __global STORED(RESULT) *later = job->stage.result + index + waiting->ahead;
        UNROLLED for (int i = PANEL - 1; i >= 0; i -= 64 / sizeof *later)
            PREFETCH_TO_L2(later + i);
        NOT_UNROLLED for (int i = 0; i < PANEL / LANES && i * LANES < count; i++) {
#ifdef PLANE_ROWS
            finish_planes(&job->stage, &terms, &waiting->columns[i], sums[0].of[i], sums[1].of[i],
                          index + i * LANES, count - i * LANES);
#else
            finish(&job->stage, &terms, &waiting->columns[i], sums->of[i], index + i * LANES,
                   count - i * LANES);
#endif
        }
    }
    waiting->row = end;
    waiting->sums = sums;
}
#endif
