/* Plain vectors, for weights that are scaled as they are decoded. An item decodes a slice of its
 * tile's columns into floats that stay in L1, and all of the tile's rows meet them there. A sum has
 * the same steps whatever the number of rows. */
#include "arch/cpu.h"
#include "arch/x86/permute.h"
#include "grouped/scaled_weights.h"

#define PANELS (TILE_COLUMNS / PANEL)
#define SLICE (ON_CPU ? 64 : CHUNK)

/* A micro-tile's sums, one k of its weights and one value of x fill the vector registers. */
#define MR 6
#ifdef __AVX512F__
#define VECTORS PANELS
#else
#define VECTORS 1
#endif

typedef struct {
    floatv of[PANELS];
} across;

typedef struct {
    floatv zero_points, scales, offsets;
} panel_terms;

INLINE floatv values_of(const weight_meaning *meaning, uintv fields) {
    if (meaning->traits) return small_float_values(fields, meaning->traits);
    if (!meaning->table) return CONVERT(float)(offset_binary_code(AS(int)(fields)));
    uint places[LANES];
    float values[LANES];
    VSTORE(fields, 0, places);
    UNROLLED for (int lane = 0; lane < LANES; lane++)
        values[lane] = meaning->table[places[lane]];
    return VLOAD(0, values);
}

/* With fields of 4 bits, `all_values` has every one's, and x86 chooses among them in registers. */
INLINE floatv weights_of(const weight_meaning *meaning, floatv all_values, uintv words,
                         const panel_terms *terms) {
#if FIELD_BITS == 4 && defined(VPERMPS)
    const floatv values = VPERMPS(all_values, words);
#else
    const floatv values = values_of(meaning, words & FIELD_MASK);
#endif
    return (values - terms->zero_points) * terms->scales + terms->offsets;
}

INLINE panel_terms terms_of_panel(const grouped_product *job, const weight_meaning *meaning,
                                  int group, int column) {
    const long index = (long)group * job->columns + column, count = job->columns - column;
    panel_terms terms = {0.0f, 0.0f, 0.0f};
    if (job->zero_points)
        terms.zero_points = CONVERT(float)(LOAD_CODES(dtype_int8, job->zero_points + index, count));
    if (meaning->offsets) terms.offsets = read_float(meaning->offsets + index, count);
    terms.scales = scales_of_group(job, meaning->scale_traits ? group / 4 : group, column);
    if (meaning->scale_traits) {
        const uintv codes = AS(uint)(terms.scales) >> (uint)(group % 4 * 8) & 0xffu;
        terms.scales = small_float_values(codes, meaning->scale_traits);
    }
    return terms;
}

INLINE void decode_panel(floatv *slice, const grouped_product *job, const weight_meaning *meaning,
                         floatv all_values, int column, int k, int end) {
    __global const uint *panel = panel_of(job, column);
    for (int group = k / job->group_size; k < end; group++) {
        const panel_terms terms = terms_of_panel(job, meaning, group, column);
        const int stop = (int)min((long)end, (group + 1L) * job->group_size);
        NOT_UNROLLED for (; k % 16 == 0 && stop - k >= 16; k += 16) {
            __global const uint *first = panel + (long)word_of(k) * PANEL;
            UNROLLED for (int word = 0; word < 4; word++) {
                PREFETCH_TO_L2(first + (word + 2 * SLICE / WORD_FIELDS) * PANEL);
                const uintv words = vload16(word, first) >> shift_of(k);
                UNROLLED for (int i = 0; i < 4; i++, slice++)
                    *slice = weights_of(meaning, all_values, words >> 8 * i, &terms);
            }
        }
        NOT_UNROLLED for (; k < stop; k++, slice++) {
            const uintv words = vload16(word_of(k), panel) >> shift_of(k);
            *slice = weights_of(meaning, all_values, words, &terms);
        }
    }
}

#define FOR_EACH_SUM(i) \
    UNROLLED for (int i = 0; i < MR * PANELS; i++) \
        if (i / PANELS < count && i % PANELS < width)

/* `count` rows meet `width` panels. Both are constants. */
INLINE void multiply(across *totals, int count, int width, __global const float *x, long pitch,
                     const floatv *slice, int length, int panel) {
#pragma OPENCL FP_CONTRACT ON
    floatv sums[MR * PANELS];
    FOR_EACH_SUM (i) sums[i] = totals[i / PANELS].of[panel + i % PANELS];
    NOT_UNROLLED for (int k = 0; k < length; k++) {
        FOR_EACH_SUM (i)
            sums[i] += x[i / PANELS * pitch + k] * slice[(panel + i % PANELS) * SLICE + k];
    }
    FOR_EACH_SUM (i) totals[i / PANELS].of[panel + i % PANELS] = sums[i];
}

KERNEL run(GROUPED_PRODUCT ANY_WEIGHT_MEANING) {
    const grouped_product job = THIS_GROUPED_PRODUCT;
    const weight_meaning meaning = THIS_WEIGHT_MEANING;
    const tile at = tile_at(&job, (long)get_global_id(0));
    if (!at.exists) return;
    const int rows = min(job.rows - at.row, TILE_ROWS);
    const int panels = min((job.columns - at.column - 1) / PANEL + 1, PANELS);
    const floatv all_values =
        values_of(&meaning, (uintv)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15));

    across totals[TILE_ROWS];
    floatv slice[PANELS * SLICE];
    const across zeros = {{0.0f}};
    NOT_UNROLLED for (int row = 0; row < rows; row++)
        totals[row] = zeros;
    NOT_UNROLLED for (int k = panels * SLICE; k < PANELS * SLICE; k++)
        slice[k] = 0.0f;
    for (int k = 0, length; k < job.depth; k += length) {
        length = min(job.depth - k, SLICE);
        NOT_UNROLLED for (int i = 0; i < panels; i++)
            decode_panel(slice + i * SLICE, &job, &meaning, all_values, at.column + i * PANEL, k,
                         k + length);
        NOT_UNROLLED for (int row = 0; row < rows; row += rows - row >= MR ? MR : 1) {
            __global const float *x = x_row(&job, at.row + row) + k;
            if (rows - row < MR) {
                multiply(totals + row, 1, PANELS, x, job.x_pitch, slice, length, 0);
                continue;
            }
            UNROLLED for (int i = 0; i < MR * SLICE; i += 16)
                PREFETCH_TO_L2(x + (MR + i / SLICE) * job.x_pitch + i % SLICE);
            NOT_UNROLLED for (int i = 0; i < panels; i += VECTORS)
                multiply(totals + row, MR, VECTORS, x, job.x_pitch, slice, length, i);
        }
    }
    NOT_UNROLLED for (int i = 0; i < rows * panels; i++) {
        const int row = i / panels, panel = i % panels;
        finish_totals(&job, at.row + row, at.column + panel * PANEL, totals[row].of[panel]);
    }
}
