#define FROM int
#define TO STORED(RESULT)
#include "common/maps.h"
#include "epilogue/epilogue.h"

#ifndef BY_COLUMN
#define BY_COLUMN by_column
#endif

INLINE results by_own_columns(const epilogue *stage, const row_terms *row, intv sums, long column,
                              int count) {
    const column_terms columns = load_column_terms(stage, 0, column, 0, count);
    return results_by_shifts(stage, row, &columns, sums, count);
}

/* Within a map, whose `at` counts from `work.to`. */
#define FINISHED(staged, count) post_ops_at(&stage.post, staged, work.to - stage.result + at, count)

KERNEL run(INPUT(int, sums), EPILOGUE, long by_column, MAPS) {
    const epilogue stage = THIS_EPILOGUE;
    FOR_EACH_SEGMENT (seg) {
        const mapping work = MAPPING_OF(seg, TENSOR(sums), stage.result);
        const row_terms row = load_row_terms(&stage, seg.row, 0);
#ifdef TILE_ROWS
        if (OWN_COLUMN(seg) >= seg.end) return;
        const column_terms columns = load_column_terms(&stage, 0, OWN_COLUMN(seg), 0, LANES);
        MAP_BODY(work, FINISHED(results_by_shifts(&stage, &row, &columns, values, LANES), LANES));
        MAP_EDGES(work, FINISHED(results_by_shifts(&stage, &row, &columns, values, LANES), count));
#else
        if (BY_COLUMN) {
            MAP_BODY(work,
                     FINISHED(by_own_columns(&stage, &row, values, seg.begin + at, LANES), LANES));
        } else {
            epilogue same = stage; /* tells the compiler that all lanes are alike */
            same.bias.step = same.scale.step = same.multiplier.step = same.shift.step = 0;
            same.float_bias.step = 0;
            const column_terms columns = load_column_terms(&same, 0, 0, 0, LANES);
            MAP_BODY(work,
                     FINISHED(results_by_shifts(&stage, &row, &columns, values, LANES), LANES));
        }
        MAP_EDGES(work,
                  FINISHED(by_own_columns(&stage, &row, values, seg.begin + at, count), count));
#endif
    }
    FINISH_WRITES();
}
