#include "common/segments.h"
#include "stage/epilogue.h"

KERNEL run(INPUT(int, sums), EPILOGUE, SEGMENTS) {
    const epilogue stage = THIS_EPILOGUE;
    const segment part = THIS_SEGMENT;
    const row_terms row = load_row_terms(&stage, part.row, 0);
    FOR_EACH_STEP (column, part) {
        const long index = part.row * row_length + column, count = part.end - column;
        const column_terms columns = load_column_terms(&stage, 0, column, 0, count);
        finish(&stage, &row, &columns, read_int(TENSOR(sums) + index, count), index, count);
    }
}
