/* The epilogue of 64-bit sums as a kernel of its own. With no `runs`, the sums are int64. Otherwise
 * each run of k has left int32 sums, in which a row's two planes are neighbouring rows. If b has
 * planes too, those are neighbouring columns. */
#include "common/segments.h"
#include "epilogue/wide_sums.h"

INLINE longv sums_of_plane(__global const int *row, long column, long count, long b_planes) {
    if (b_planes == 1) return CONVERT(long)(read_int(row + column, count));
    const intv first = read_int(row + 2 * column, 2 * count);
    const intv second = read_int(row + 2 * column + LANES, 2 * count - LANES);
    return joined_planes((intv)(first.even, second.even), (intv)(first.odd, second.odd));
}

KERNEL run(INPUT(uchar, sums), long runs, long run_step, long b_planes, EPILOGUE, SEGMENTS) {
    const epilogue stage = THIS_EPILOGUE;
    const segment seg = THIS_SEGMENT;
    const row_terms row = load_row_terms(&stage, seg.row, 0);
    const long pitch = b_planes * row_length;
    FOR_EACH_STEP (column, seg) {
        const long count = seg.end - column, index = seg.row * row_length + column;
        longv total = 0;
        if (!runs) total = read_long((__global const long *)TENSOR(sums) + index, count);
        __global const int *high = (__global const int *)TENSOR(sums) + 2 * seg.row * pitch;
        for (long nth = 0; nth < runs; nth++, high += run_step) {
            total += sums_of_plane(high, column, count, b_planes) * 256 +
                     sums_of_plane(high + pitch, column, count, b_planes);
        }
        const column_terms columns = load_column_terms(&stage, 0, column, 0, count);
        WRITE(STORED(RESULT))(stage.result + index, count,
                              wide_results_of(&stage, &row, &columns, total));
    }
}
