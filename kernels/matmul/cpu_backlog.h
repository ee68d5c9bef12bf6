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
