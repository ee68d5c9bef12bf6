#include "common/segments.h"
#include "epilogue/epilogue.h"

/* With `matrix_rows` of 0, all matrices share their column sums. */
KERNEL run(INPUT(int, sums), EPILOGUE, long matrix_rows, SEGMENTS) {
    const epilogue stage = THIS_EPILOGUE;
    const segment seg = THIS_SEGMENT;
    const long first_sum = matrix_rows ? seg.row / matrix_rows * row_length : 0;
    const row_terms row = load_row_terms(&stage, seg.row, seg.row);
    FOR_EACH_STEP (column, seg) {
        const long index = seg.row * row_length + column, count = seg.end - column;
        const column_terms columns =
            load_column_terms(&stage, 0, column, first_sum + column, count);
        finish(&stage, &row, &columns, read_int(TENSOR(sums) + index, count), index, count);
    }
}
