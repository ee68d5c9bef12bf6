/* general/ordered_sums.cl for a CPU's core, where the products are fused and no filter has a shift.
 * A group takes a block of places and filters, and the terms go by in slices, none of which passes
 * the end of a run. A slice's weights are packed as panels that stay in L2. MR places, which are
 * read where they lie, meet all the panels. */
#include "arch/cpu.h"
#include "common/vectors.h"

/* A micro-tile's sums, one term's weights and one input fit the vector registers. */
#ifdef __AVX512F__
#define MR 8
#define VECTORS 2
#else
#define MR 6
#define VECTORS 1
#endif
#define PANEL (LANES * VECTORS)
#define PANELS (BLOCK_FILTERS / PANEL)
#define SLICE 256
#define FOR_EACH_SUM(i) UNROLLED for (int i = 0; i < MR * VECTORS; i++)

typedef struct {
    floatv of[MR * VECTORS];
} micro_tile;

typedef struct {
    floatv weights[PANELS][SLICE][VECTORS];
    uint offsets[SLICE], furthest;
    int length;
    bool begins_run, ends_run;
} slice;

INLINE void take_terms(slice *next, __global const int *terms, long left, uint last) {
    int length = 0;
    uint furthest = 0;
    next->begins_run = next->ends_run;
    NOT_UNROLLED do {
        next->offsets[length] = min((uint)terms[2 * length], last);
        furthest = max(furthest, next->offsets[length]);
        next->ends_run = terms[2 * length + 1] || length + 1 == left;
    } while (++length < SLICE && !next->ends_run);
    next->length = length, next->furthest = furthest;
}

INLINE void pack_weights(slice *next, __global const float *w, long pitch, int filters) {
    const int vectors = (filters + PANEL - 1) / PANEL * VECTORS;
    NOT_UNROLLED for (int term = 0; term < next->length; term++, w += pitch) {
        NOT_UNROLLED for (int i = 0; i < vectors; i++) {
            const int first = min(i * LANES, filters);
            PREFETCH_TO_L2(w + 8 * pitch + first);
            next->weights[i / VECTORS][term][i % VECTORS] = read_float(w + first, filters - first);
        }
    }
}

/* Adds the slice's products to `run`, and that to `total` if it ends. */
static __attribute__((noinline)) void multiply(micro_tile *total, micro_tile *run, bool has_total,
                                               __global const float *const x[MR], const slice *own,
                                               int panel) {
    floatv held[MR * VECTORS];
    FOR_EACH_SUM (i) held[i] = 0.0f;
    if (!own->begins_run) {
        FOR_EACH_SUM (i) held[i] = run->of[i];
    }
    const long length = own->length;
    _Pragma("unroll 2") for (long term = 0; term < length; term++) {
        const long offset = own->offsets[term];
        FOR_EACH_SUM (i) {
            const floatv input = x[i / VECTORS][offset];
            held[i] = fma(input, own->weights[panel][term][i % VECTORS], held[i]);
        }
    }
    if (!own->ends_run) {
        FOR_EACH_SUM (i) run->of[i] = held[i];
    } else if (has_total) {
        FOR_EACH_SUM (i) total->of[i] += held[i];
    } else {
        FOR_EACH_SUM (i) total->of[i] = 0.0f + held[i];
    }
}

INLINE void write_totals(__global float *result, long pitch, const micro_tile totals[PANELS],
                         __global const float *bias, int places, int filters) {
    NOT_UNROLLED for (int place = 0; place < places; place++, result += pitch) {
        NOT_UNROLLED for (int i = 0, first = 0; first < filters; i++, first += LANES) {
            const floatv total = totals[i / VECTORS].of[place * VECTORS + i % VECTORS];
            write_float(result + first, filters - first,
                        total + read_float(bias + first, filters - first));
        }
    }
}

KERNEL run(INPUT(float, x), INPUT(float, w), INPUT(float, bias), INPUT(int, starts),
           INPUT(int, terms), OUTPUT(float, result), long image_size, long start_count,
           long term_count, long place_count, long filter_count, long block_places) {
    const long across = (filter_count + BLOCK_FILTERS - 1) / BLOCK_FILTERS;
    const long first_place = (long)get_group_id(0) / across * block_places;
    const long first_filter = (long)get_group_id(0) % across * BLOCK_FILTERS;
    const int places = (int)min(block_places, place_count - first_place);
    const int filters = (int)min((long)BLOCK_FILTERS, filter_count - first_filter);
    const uint last = (uint)(image_size - 1);

    /* Those beyond the last place repeat it. */
    __global const float *images[BLOCK_PLACES + 2 * MR];
    uint firsts[BLOCK_PLACES + 2 * MR];
    long image = first_place / start_count, start = first_place % start_count;
    NOT_UNROLLED for (int place = 0; place < places + 2 * MR; place++) {
        images[place] = TENSOR(x) + image * image_size;
        firsts[place] = (uint)TENSOR(starts)[start];
        if (place + 1 < places && ++start == start_count) start = 0, image++;
    }

    micro_tile totals[BLOCK_PLACES / MR][PANELS], runs[BLOCK_PLACES / MR][PANELS];
    slice own;
    own.ends_run = true;
    bool has_total = false;
    NOT_UNROLLED for (long term = 0; term < term_count; term += own.length) {
        take_terms(&own, TENSOR(terms) + 2 * term, term_count - term, last);
        pack_weights(&own, TENSOR(w) + term * filter_count + first_filter, filter_count, filters);
        const bool is_last = term + own.length == term_count;
        NOT_UNROLLED for (int top = 0; top < places; top += MR) {
            __global const float *rows[MR];
            NOT_UNROLLED for (int i = 0; i < MR; i++) {
                rows[i] = images[top + i] + min(firsts[top + i], last - own.furthest);
                NOT_UNROLLED for (int k = 0; k < own.length; k += 16)
                    PREFETCH_TO_L2(images[top + MR + i] + firsts[top + MR + i] + own.offsets[k]);
            }
            /* With one run, the same totals serve all places, and so stay in L1. */
            micro_tile *total = totals[is_last && !has_total ? 0 : top / MR];
            NOT_UNROLLED for (int panel = 0; panel * PANEL < filters; panel++)
                multiply(total + panel, &runs[top / MR][panel], has_total, rows, &own, panel);
            if (!is_last) continue;
            write_totals(TENSOR(result) + (first_place + top) * filter_count + first_filter,
                         filter_count, total, TENSOR(bias) + first_filter, min(places - top, MR),
                         filters);
        }
        has_total |= own.ends_run;
    }
}
