/* Convolutions and fully connected layers, as implicit GEMM.
 *
 * A row of the product is a pixel of the result, or several that are merged if each has too few
 * filters to fill a vector of 16 columns. Its operand is some runs of x, one for each row of taps,
 * which are read where they lie, a quad of 4 bytes at a time. x has its border written out, and the
 * weights are 0 where a quad reaches beyond its run. The last vector of columns overlaps the one
 * before it, so that all stores are whole. A panel is the vectors of one tile.
 *
 * In a layer of several groups, a vector reads only a span of each tap's channels, which takes in
 * its filters' groups. Its weights are 0 for the other groups there, and it is a panel by itself.
 *
 * On x86, a layer may have sums that saturate in pairs. The host sees to it that no pair is split
 * between quads. */
#pragma once
#include "chain/dense_constants.h"
#include "chain/dot.h"
#include "chain/stage.h"

/* A block's rows of x stay in the first cache while the panels pass over them. */
#define BLOCK_ROWS 128

/* A wider tile spends less on loading codes, if registers allow and that costs anything. */
#if WORDS == 16
#define WIDEST_PANEL 4
#elif defined(CHAIN_PAIRS) || defined(CHAIN_SDOT)
#define WIDEST_PANEL 2
#else
#define WIDEST_PANEL 1
#endif

typedef struct {
    layer_row layer;
    const share *own;
    int first_row, rows;
    int starts[BLOCK_ROWS + 16]; /* in x. Those beyond the last row repeat it */
    int16 row_sums[BLOCK_ROWS + 8];
} dense_block;

/* The vector of ones, as a panel. */
#define ONES (-1)

INLINE columns_row columns_of(const dense_block *block, int vector) {
    return (columns_row)(block->own->constants + block->layer->dense.stage_at) + vector;
}

/* What a panel's tiles share. Its first three fields are constants wherever it is used. */
typedef struct {
    int rows, width;
    bool saturates, is_ones;
    long quads;
    __global const uchar *x;
    __global const int *offsets;
    __global const words *weights;
    __global const uint16 *factors; /* null if no row sums are added */
    columns_row columns;
    __global const uchar *next_panel; /* only to be prefetched: it may lie beyond the constants */
    long prefetch_step;               /* for each quad of each tile */
} panel;

/* AVX-512's. Its products are so quick that a wait for weights, or a call, would show. */
INLINE bool is_largest_tile(int rows, int width) { return rows == 4 && width == 4; }

/* A compiler unrolls a loop before it inlines the function, unless the bound is a literal. */
#define FOR_EACH_BELOW(i, count) \
    UNROLLED for (int i = 0; i < 16; i++) \
        if (i < (count))
#define FOR_EACH_REGISTER(r) UNROLLED for (int r = 0; r < REGISTERS; r++)

INLINE panel panel_at(const dense_block *block, int vector, int rows, int width, bool saturates) {
    __global const clq_dense *dense = &block->layer->dense;
    __global const uchar *constants = block->own->constants;
    const int lines = saturates ? 1 : WEIGHT_LINES;
    const bool is_ones = lines == 1 && width == 1 && vector == ONES;
    const int at =
        is_ones ? dense->ones_at : dense->weights_at + vector * dense->quads * lines * LINE;
    __global const uint16 *factors = (__global const uint16 *)(constants + dense->factors_at);
    const int first_input =
        width == 1 && is_grouped(block->layer) ? first_input_of(block->layer, vector) : 0;
    const panel made = {rows,
                        width,
                        saturates,
                        is_ones,
                        dense->quads,
                        block->own->x + first_input,
                        (__global const int *)(constants + CLQ_TABLE_BYTES),
                        (__global const words *)(constants + at),
                        lines == 1 && dense->factors_at != 0 && !is_ones ? factors + vector : 0,
                        columns_of(block, is_ones ? 0 : vector),
                        constants + at + (long)width * dense->quads * lines * LINE,
                        min(4 * LINE * lines / max(block->rows / 4, 1), LINE)};
    return made;
}

/* Whichever operand takes fewer registers is loaded first, and the other as it is needed. */
INLINE void add_quad(words held[16][REGISTERS], const panel *of, __global const uchar *const *x,
                     long quad) {
    const long offset = of->offsets[quad];
#if WORDS >= 8
    if (of->saturates) {
        words bytes[REGISTERS];
        FOR_EACH_REGISTER (r) bytes[r] = of->weights[quad * REGISTERS + r];
        FOR_EACH_BELOW (row, of->rows) add_saturating_dots(held[row], x[row] + offset, bytes);
        return;
    }
#endif
    const bool holds_codes = WORDS == 4 || of->rows <= of->width;
    dot_codes codes[8];
    dot_weights weights[4][REGISTERS];
    FOR_EACH_BELOW (row, holds_codes ? of->rows : 0) codes[row] = load_codes(x[row] + offset);
    FOR_EACH_BELOW (i, of->width * REGISTERS) {
        const int vector = i / REGISTERS, r = i % REGISTERS;
        const long at = (vector * of->quads + quad) * WEIGHT_LINES * REGISTERS + r;
        weights[vector][r] = load_weights(of->weights + at);
        FOR_EACH_QUARTER (row) {
            words *sums = held[row * of->width + vector] + r;
            if (holds_codes && row < of->rows)
                *sums = add_dot(*sums, codes[row], weights[vector][r]);
        }
    }
    FOR_EACH_BELOW (i, holds_codes ? 0 : of->rows * of->width) {
        const int row = i / of->width, vector = i % of->width;
        if (vector == 0) codes[row] = load_codes(x[row] + offset);
        FOR_EACH_REGISTER (r) held[i][r] = add_dot(held[i][r], codes[row], weights[vector][r]);
    }
}

INLINE void sum_tile(int16 sums[16], const panel *of, const dense_block *block, int top) {
    /* If these were loaded as a vector, each pointer would have to be taken out of it. */
    const volatile int *starts = block->starts + top;
    __global const uchar *x[8];
    words held[16][REGISTERS];
    FOR_EACH_BELOW (row, of->rows) x[row] = of->x + starts[row];
    FOR_EACH_BELOW (i, of->rows * of->width) {
        const int16 bias = of->is_ones ? (int16)(0) : of->columns[i % of->width].bias;
        FOR_EACH_REGISTER (r) held[i][r] = register_of(bias, r);
    }
    long quad = 0;
    __global const uchar *upcoming = of->next_panel + top / 4 * of->quads * of->prefetch_step;
    NOT_UNROLLED do {
        if (is_largest_tile(of->rows, of->width)) {
            PREFETCH_TO_L2(upcoming);
            upcoming += of->prefetch_step;
        }
        add_quad(held, of, x, quad);
    } while (++quad < of->quads);
    FOR_EACH_BELOW (i, of->rows * of->width) sums[i] = joined(held[i]);
    if (!of->factors) return;
    FOR_EACH_BELOW (i, of->rows * of->width) {
        const uint16 row_sum = as_uint16(block->row_sums[top + i / of->width]);
        sums[i] = as_int16(as_uint16(sums[i]) + row_sum * of->factors[i % of->width]);
    }
}

/* Where a panel's codes lie among the block's. A tile's vectors go by row, four to a line. */
typedef struct {
    int rows, width;
    long length, count; /* of the block's rows */
    long first, last_column;
    bool has_whole_lines;
} panel_places;

INLINE panel_places places_of(const dense_block *block, int vector, int rows, int width) {
    const int length = row_length(block->layer), column = first_column_of(block->layer, vector);
    const panel_places made = {rows,
                               width,
                               length,
                               block->rows,
                               (long)block->first_row * length + column,
                               first_column_of(block->layer, vector + width - 1) - column,
                               width == 4 ? 16 * vector + LINE <= length : length == 16 * width};
    return made;
}

INLINE bool is_in_lines(const panel_places *at, long top) {
    return at->has_whole_lines && top + at->rows <= at->count;
}

/* Moves on from the tile's vector i to the next. Rows beyond the last repeat it. */
INLINE long step_after(const panel_places *at, long top, int i) {
    const int last = at->width - 1, column = i % at->width;
    if (column < last) return column + 1 < last ? 16 : at->last_column - 16 * column;
    return (top + i / at->width + 1 < at->count ? at->length : 0) - at->last_column;
}

INLINE void read_tile(line codes[4], __global const uchar *image, const panel_places *at,
                      long top) {
    __global const uchar *from = image + at->first + top * at->length;
    if (is_in_lines(at, top)) {
        FOR_EACH_BELOW (i, at->rows * at->width / 4)
            codes[i] = read_line(from + 4 * i / at->width * at->length);
        return;
    }
    int4 quarters[16];
    FOR_EACH_BELOW (i, at->rows * at->width) {
        quarters[i] = as_int4(vload16(0, from));
        from += step_after(at, top, i);
    }
    FOR_EACH_BELOW (i, at->rows * at->width / 4) {
        const int4 *four = quarters + 4 * i;
        codes[i] = (line)(four[0], four[1], four[2], four[3]);
    }
}

static __attribute__((noinline)) void write_short_rows(__global uchar *to, const line *codes,
                                                       int rows, int length) {
    NOT_UNROLLED for (int row = 0; row < rows; row++) {
        NOT_UNROLLED for (int i = 0; i < length; i++)
            *to++ = ((const uchar *)codes)[16 * row + i];
    }
}

INLINE void write_tile(__global uchar *image, const panel_places *at, long top,
                       const line codes[4]) {
    __global uchar *to = image + at->first + top * at->length;
    if (is_in_lines(at, top)) {
        FOR_EACH_BELOW (i, at->rows * at->width / 4)
            write_line(to + 4 * i / at->width * at->length, codes[i]);
    } else if (at->width > 1 || at->length >= 16 ||
               (at->count - top - at->rows + 1) * at->length >= 16) {
        /* The block's later rows mend what goes beyond a short one. */
        FOR_EACH_BELOW (i, at->rows * at->width) {
            WRITE_ANYWHERE(uchar16, to, quarter_of(codes[i / 4], i % 4));
            to += step_after(at, top, i);
        }
    } else {
        const line spilled[2] = {codes[0], codes[at->rows / 8]};
        write_short_rows(to, spilled, min((long)at->rows, at->count - top), at->length);
    }
}

/* Null sums stand for a stage that is done. */
static __attribute__((noinline)) void finish_tile(const dense_block *block, const int16 *sums,
                                                  columns_row first, int width, const line *others,
                                                  line *codes, int count) {
    columns_row columns[4];
    FOR_EACH_QUARTER (i) columns[i] = first + (i & (width - 1));
    if (sums) {
        finish_lines(block->layer, block->own->constants, sums, columns, false, others, codes,
                     count);
    } else {
        follow_stage(block->layer, block->own->constants, codes, others, count);
    }
}

INLINE void multiply_panel(dense_block *block, int vector, int rows, int width, bool saturates) {
    const layer_row layer = block->layer;
    const panel of = panel_at(block, vector, rows, width, saturates);
    const panel_places at = places_of(block, vector, rows, width);
    const bool is_plain = has_plain_stage(layer), is_half_even = layer->stage.rounding == HALF_EVEN;
    const line_stage stage = flipped_stage(layer, is_plain ? layer->flip : 0);
    __global uchar *result = block->own->result;
    const int lines = rows * width / 4;
    /* ONNX Runtime's residual is worth a copy in the tiles that its networks mostly use. The
     * compiler learns here that it needs no other method. */
    const bool adds_at_once =
        (saturates || is_largest_tile(rows, width)) && ends_in_fused_sum(layer);
    binary_rule sum;
    read_rule(&sum, layer);
    sum.output.w = sum.output.w == FUSED_SUM ? FUSED_SUM : SWAPPED_FUSED_SUM;
    columns_row columns[4];
    FOR_EACH_QUARTER (i) columns[i] = of.columns + i % width;
    NOT_UNROLLED for (long top = 0; top < at.count; top += rows) {
        int16 sums[16], spilled_sums[16];
        line codes[4] = {0}, spilled[4], others[4];
        sum_tile(sums, &of, block, top);
        if (of.is_ones) {
            FOR_EACH_BELOW (row, rows) block->row_sums[top + row] = sums[row];
            continue;
        }
        if (is_half_even) {
            FOR_EACH_BELOW (i, lines) codes[i] = plain_line(stage, sums + 4 * i, columns);
        } else {
            FOR_EACH_BELOW (i, 4 * lines) spilled_sums[i] = sums[i];
        }
        if (adds_at_once) {
            read_tile(others, block->own->other, &at, top);
            FOR_EACH_BELOW (i, lines) codes[i] = combined_line(&sum, codes[i], others[i]);
        } else if (!is_plain) {
            FOR_EACH_BELOW (i, lines) spilled[i] = codes[i];
            if (layer->stage.combines) read_tile(others, block->own->other, &at, top);
            finish_tile(block, is_half_even ? 0 : spilled_sums, of.columns, width, others, spilled,
                        lines);
            FOR_EACH_BELOW (i, lines) codes[i] = spilled[i];
        }
        write_tile(result, &at, top, codes);
    }
}

HOLDS_ASSEMBLY void multiply_one_vector(dense_block *block, int vector) {
    multiply_panel(block, vector, WORDS == 16 ? 8 : 4, 1, false);
}

HOLDS_ASSEMBLY void multiply_saturating(dense_block *block, int vector) {
    multiply_panel(block, vector, WORDS == 16 ? 8 : 4, 1, true);
}

HOLDS_ASSEMBLY void multiply_two_vectors(dense_block *block, int vector) {
    multiply_panel(block, vector, WORDS == 16 ? 8 : 2, 2, false);
}

HOLDS_ASSEMBLY void multiply_four_vectors(dense_block *block, int vector) {
    multiply_panel(block, vector, 4, 4, false);
}

HOLDS_ASSEMBLY void multiply_one_row(dense_block *block, int vector) {
    multiply_panel(block, vector, 1, 4, false);
}

/* Each store goes beyond its line of the result, and the next line's puts that right. */
INLINE void find_starts(dense_block *block) {
    __global const clq_dense *dense = &block->layer->dense;
    const uint16 lanes =
        (uint16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15) * (uint)dense->steps[1];
    int y = block->first_row / dense->line, x = block->first_row - y * dense->line, last = 0;
    NOT_UNROLLED for (int row = 0; row < block->rows;) {
        const int start = y * dense->steps[0] + x * dense->steps[1];
        const int count = min(min(dense->line - x, block->rows - row), 16);
        vstore16(as_int16(lanes + (uint)start), 0, block->starts + row);
        last = start + (count - 1) * dense->steps[1];
        row += count;
        x += count;
        if (x == dense->line) x = 0, y++;
    }
    vstore8((int8)(last), 0, block->starts + block->rows);
}

static __attribute__((noinline)) void run_dense(layer_row layer, const share *own) {
    __global const clq_dense *dense = &layer->dense;
    const int all_rows = layer->result.height * layer->result.width / dense->merged;
    const int end_row = min(own->end_row * dense->unit[0], all_rows);
    const int end = min(own->end_column * dense->unit[1], dense->vectors);
    const int wide_end = is_grouped(layer) ? 0 : end;
    dense_block block;
    block.layer = layer;
    block.own = own;
    NOT_UNROLLED for (int row = own->first_row * dense->unit[0]; row < end_row; row += BLOCK_ROWS) {
        block.first_row = row;
        block.rows = min(end_row - row, BLOCK_ROWS);
        find_starts(&block);
        int vector = own->first_column * dense->unit[1];
        if (WORDS >= 8 && dense->saturates) {
            if (dense->ones_at) multiply_saturating(&block, ONES);
            for (; vector < end; vector++) multiply_saturating(&block, vector);
            continue;
        }
        if (WEIGHT_LINES == 1 && dense->ones_at) multiply_one_vector(&block, ONES);
        for (; block.rows == 1 && vector + 4 <= wide_end; vector += 4)
            multiply_one_row(&block, vector);
        for (; WIDEST_PANEL >= 4 && vector + 4 <= wide_end; vector += 4)
            multiply_four_vectors(&block, vector);
        for (; WIDEST_PANEL >= 2 && vector + 2 <= wide_end; vector += 2)
            multiply_two_vectors(&block, vector);
        for (; vector < end; vector++) multiply_one_vector(&block, vector);
    }
}
