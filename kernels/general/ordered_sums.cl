/* Sums of float products in the order that a table gives. A vector is neighbouring filters, and a
 * row is PLACES neighbouring places. csrc/ops/general/ordered_sums.c says what the operands are. */
#include "arch/cpu.h"
#include "common/segments.h"
#include "common/vectors.h"

INLINE floatv inputs_at(__global const float *image, uint index, uint last, bool is_shifted,
                        uintv shifts) {
    if (!is_shifted) return (floatv)(image[min(index, last)]);
    uint indexes[LANES];
    float lanes[LANES];
    VSTORE(min(index + shifts, (uintv)(last)), 0, indexes);
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = image[indexes[lane]];
    return VLOAD(0, lanes);
}

#if ON_CPU
/* A CPU's loop for the usual terms, with nothing to decide but where the run ends. It gives the
 * last term of the run, which it leaves to the caller. */
INLINE long add_plain_terms(floatv runs[PLACES], __global const float *const images[PLACES],
                            const uint firsts[PLACES], uint last, __global const int *terms,
                            __global const float *w, long pitch, long term, long term_count) {
    enum { AHEAD = 16 }; /* terms. A processor does not foresee steps of a whole row */
    NOT_UNROLLED for (; term + 1 < term_count && !terms[2 * term + 1]; term++) {
        PREFETCH_TO_L2(w + (term + AHEAD) * pitch);
        const floatv weights = read_float(w + term * pitch, LANES);
        UNROLLED for (int i = 0; i < PLACES; i++) {
            const float input = images[i][min(firsts[i] + (uint)terms[2 * term], last)];
            runs[i] = fma((floatv)(input), weights, runs[i]);
        }
    }
    return term;
}
#endif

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
            floatv runs[PLACES], parts[PLACES], totals[PLACES];
            UNROLLED for (int i = 0; i < PLACES; i++)
                runs[i] = parts[i] = totals[i] = 0.0f;
            for (long term = 0; term < term_count; term++) {
#if ON_CPU
                if (fuses && !is_shifted && count >= LANES) {
                    term = add_plain_terms(runs, images, firsts, last, TENSOR(terms),
                                           TENSOR(w) + filter, row_length, term, term_count);
                }
#endif
                const uint offset = (uint)TENSOR(terms)[2 * term];
                const int ends = TENSOR(terms)[2 * term + 1];
                const floatv weights = read_float(TENSOR(w) + term * row_length + filter, count);
                UNROLLED for (int i = 0; i < PLACES; i++) {
                    const floatv inputs =
                        inputs_at(images[i], firsts[i] + offset, last, is_shifted, shifts);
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
