/* Sums of float products in the order that a table gives. A vector is neighbouring filters, and a
 * row is PLACES neighbouring places. csrc/ops/general/ordered_sums.c says what the operands are. */
#include "common/segments.h"
#include "common/vectors.h"

/* Whether each lane's is one more than the last one's, as in a depthwise convolution. */
INLINE bool are_consecutive(uintv shifts) {
    uint lanes[LANES];
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = shifts.x + lane;
    return !max_of_lanes(shifts ^ VLOAD(0, lanes));
}

INLINE floatv inputs_at(__global const float *image, uint index, uint last, bool is_shifted,
                        bool in_a_row, uintv shifts) {
    if (!is_shifted) return (floatv)(image[min(index, last)]);
    if (in_a_row) return VLOAD(0, image + min(index + shifts.x, last - (LANES - 1)));
    uint indexes[LANES];
    float lanes[LANES];
    VSTORE(min(index + shifts, (uintv)(last)), 0, indexes);
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = image[indexes[lane]];
    return VLOAD(0, lanes);
}

KERNEL run(INPUT(float, x), INPUT(float, w), INPUT(float, bias), INPUT(int, starts),
           INPUT(int, terms), INPUT(int, shifts), OUTPUT(float, result), long fuses,
           long image_size, long start_count, long term_count, long place_count, STREAMS) {
    const uint last = (uint)(image_size - 1);
    const bool is_shifted = shifts_buffer != 0;
    FOR_EACH_SEGMENT (seg) {
        __global const float *images[PLACES];
        uint firsts[PLACES];
        UNROLLED for (int i = 0; i < PLACES; i++) {
            const long place = min(seg.row * PLACES + i, place_count - 1);
            images[i] = TENSOR(x) + place / start_count * image_size;
            firsts[i] = (uint)TENSOR(starts)[place % start_count];
        }
        FOR_EACH_STEP (filter, seg) {
            const long count = seg.end - filter;
            uintv shifts = 0;
            if (is_shifted) shifts = AS(uint)(read_int(TENSOR(shifts) + filter, count));
            const bool in_a_row = image_size >= LANES && are_consecutive(shifts);
            floatv runs[PLACES], parts[PLACES], totals[PLACES];
            UNROLLED for (int i = 0; i < PLACES; i++)
                runs[i] = parts[i] = totals[i] = 0.0f;
            for (long term = 0; term < term_count; term++) {
                const uint offset = (uint)TENSOR(terms)[2 * term];
                const int ends = TENSOR(terms)[2 * term + 1];
                const floatv weights = read_float(TENSOR(w) + term * row_length + filter, count);
                UNROLLED for (int i = 0; i < PLACES; i++) {
                    const floatv inputs = inputs_at(images[i], firsts[i] + offset, last, is_shifted,
                                                    in_a_row, shifts);
                    runs[i] = fuses ? fma(inputs, weights, runs[i]) : inputs * weights + runs[i];
                }
                if (!ends) continue;
                UNROLLED for (int i = 0; i < PLACES; i++) {
                    parts[i] += runs[i];
                    runs[i] = 0.0f;
                    if (ends == 1) continue;
                    totals[i] += parts[i];
                    parts[i] = 0.0f;
                }
            }
            const floatv biases = read_float(TENSOR(bias) + filter, count);
            UNROLLED for (int i = 0; i < PLACES; i++) {
                const long place = seg.row * PLACES + i;
                if (place < place_count)
                    write_float(TENSOR(result) + place * row_length + filter, count,
                                totals[i] + biases);
            }
        }
    }
}
