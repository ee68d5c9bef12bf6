/* Convolutions of one group, and fully connected layers, as implicit GEMM.
 *
 * A row of the product is a pixel of the result, or several that are merged if each has too few
 * filters to fill a vector of 16 columns. Its operand is some runs of x, one for each row of taps,
 * which are read where they lie, a quad of 4 bytes at a time. x has its border written out, and the
 * weights are 0 where a quad reaches beyond its run. The last vector of columns overlaps the one
 * before it, so that all stores are whole. A panel is the vectors of one tile. */
#pragma once
#include "chain/dense_constants.h"
#include "chain/dot.h"
#include "chain/stage.h"

/* A block's rows of x stay in the first cache while the panels pass over them. */
#define BLOCK_ROWS 128
#define NARROW_TILE_ROWS (WORDS == 16 ? 8 : 4)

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

/* Any end of a tile. Its sums go by row, and then by vector. */
static __attribute__((noinline)) void finish_tile(dense_block *block, const int16 *sums, int top,
                                                  int rows, int vector, int width) {
    if (vector == ONES) {
        NOT_UNROLLED for (int row = 0; row < rows; row++)
            block->row_sums[top + row] = sums[row];
        return;
    }
    const layer_row layer = block->layer;
    const share *own = block->own;
    const int length = row_length(layer), count = min(rows, block->rows - top) * width;
    int places[16];
    line others[4], codes[4];
    columns_row columns[4];
    FOR_EACH_QUARTER (i) columns[i] = columns_of(block, vector + (i & (width - 1)));
    for (int i = 0; i < count; i++) {
        places[i] = (block->first_row + top + (i >> (width >> 1))) * length +
                    first_column_of(layer, vector + (i & (width - 1)));
    }
    NOT_UNROLLED for (int i = 0; layer->stage.combines && i < count; i++)
        ((uchar16 *)others)[i] = vload16(0, own->other + places[i]);
    finish_lines(layer, own->constants, sums, columns, false, others, codes, (count + 3) / 4);
    NOT_UNROLLED for (int i = 0; i < count; i++) {
        if (length >= 16) {
            WRITE_ANYWHERE(uchar16, own->result + places[i], ((const uchar16 *)codes)[i]);
            continue;
        }
        NOT_UNROLLED for (int lane = 0; lane < length; lane++)
            own->result[places[i] + lane] = ((const uchar *)codes)[16 * i + lane];
    }
}

INLINE words spread_quad(__global const uchar *at) {
    typedef struct __attribute__((packed)) {
        int bytes;
    } quad;
    return (words)(((__global const quad *)at)->bytes);
}

/* What a panel's tiles share. Its rows and width are constants wherever it is used. */
typedef struct {
    int rows, width;
    bool is_ones;
    long quads;
    __global const uchar *x;
    __global const int *offsets;
    __global const words *weights;
    __global const uint16 *factors; /* null if no row sums are added */
    columns_row columns;
} panel;

/* A compiler unrolls a loop before it inlines the function, unless the bound is a literal. */
#define FOR_EACH_BELOW(i, count) \
    UNROLLED for (int i = 0; i < 16; i++) \
        if (i < (count))
#define FOR_EACH_REGISTER(r) UNROLLED for (int r = 0; r < REGISTERS; r++)

INLINE panel panel_at(const dense_block *block, int vector, int rows, int width) {
    __global const clq_dense *dense = &block->layer->dense;
    __global const uchar *constants = block->own->constants;
    const bool is_ones = width == 1 && vector == ONES;
    const int at = is_ones ? dense->ones_at : dense->weights_at + vector * dense->quads * LINE;
    __global const uint16 *factors = (__global const uint16 *)(constants + dense->factors_at);
    const panel made = {rows,
                        width,
                        is_ones,
                        dense->quads,
                        block->own->x,
                        (__global const int *)(constants + CLQ_TABLE_BYTES),
                        (__global const words *)(constants + at),
                        dense->factors_at && !is_ones ? factors + vector : 0,
                        columns_of(block, is_ones ? 0 : vector)};
    return made;
}

INLINE void add_quad(words held[16][REGISTERS], const panel *of, __global const uchar *const *x,
                     long quad) {
    const long offset = of->offsets[quad];
    dot_operand weights[4][REGISTERS];
    FOR_EACH_BELOW (i, of->width) {
        FOR_EACH_REGISTER (r)
            weights[i][r] = signed_operand(of->weights[(i * of->quads + quad) * REGISTERS + r]);
    }
    FOR_EACH_BELOW (row, of->rows) {
        const dot_operand codes = unsigned_operand(spread_quad(x[row] + offset));
        FOR_EACH_QUARTER (i) {
            words *sums = held[row * of->width + i];
            FOR_EACH_REGISTER (r) {
                if (i < of->width) sums[r] = add_dot(sums[r], codes, weights[i][r]);
            }
        }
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
    NOT_UNROLLED do
        add_quad(held, of, x, quad);
    while (++quad < of->quads);
    FOR_EACH_BELOW (i, of->rows * of->width) sums[i] = joined(held[i]);
    if (!of->factors) return;
    FOR_EACH_BELOW (i, of->rows * of->width) {
        const uint16 row_sum = as_uint16(block->row_sums[top + i / of->width]);
        sums[i] = as_int16(as_uint16(sums[i]) + row_sum * of->factors[i % of->width]);
    }
}

INLINE void multiply_panel(dense_block *block, int vector, int rows, int width) {
    const layer_row layer = block->layer;
    const panel of = panel_at(block, vector, rows, width);
    const long length = row_length(layer), count = block->rows;
    const bool is_plain = has_plain_stage(layer) && length >= 16 && !of.is_ones;
    const bool has_whole_lines = width == 4 ? 16 * vector + LINE <= length : length == 16 * width;
    const line_stage stage = plain_stage_of(layer);
    const int first_column = first_column_of(layer, vector);
    const long last_column = first_column_of(layer, vector + width - 1) - first_column;
    __global uchar *result = block->own->result + block->first_row * length + first_column;
    columns_row columns[4];
    FOR_EACH_QUARTER (i) columns[i] = of.columns + i % width;
    NOT_UNROLLED for (long top = 0; top < count; top += rows) {
        int16 sums[16];
        sum_tile(sums, &of, block, top);
        if (!is_plain) {
            int16 spilled[16];
            FOR_EACH_BELOW (i, rows * width) spilled[i] = sums[i];
            finish_tile(block, spilled, top, rows, vector, width);
            continue;
        }
        line codes[4];
        FOR_EACH_BELOW (i, rows * width / 4) codes[i] = plain_line(stage, sums + 4 * i, columns);
        __global uchar *at = result + top * length;
        if (has_whole_lines && top + rows <= count) {
            FOR_EACH_BELOW (i, rows * width / 4) write_line(at + 4 * i / width * length, codes[i]);
            continue;
        }
        FOR_EACH_BELOW (i, rows * width) {
            const bool ends_row = i % width == width - 1;
            const long column = ends_row ? last_column : i % width * 16;
            WRITE_ANYWHERE(uchar16, at + column, quarter_of(codes[i / 4], i % 4));
            if (ends_row) at += top + i / width + 1 < count ? length : 0;
        }
    }
}

HOLDS_ASSEMBLY void multiply_one_vector(dense_block *block, int vector) {
    multiply_panel(block, vector, NARROW_TILE_ROWS, 1);
}

#if WORDS == 16
HOLDS_ASSEMBLY void multiply_two_vectors(dense_block *block, int vector) {
    multiply_panel(block, vector, NARROW_TILE_ROWS, 2);
}

HOLDS_ASSEMBLY void multiply_four_vectors(dense_block *block, int vector) {
    multiply_panel(block, vector, 4, 4);
}
#endif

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
    dense_block block;
    block.layer = layer;
    block.own = own;
    NOT_UNROLLED for (int row = own->first_row * dense->unit[0]; row < end_row; row += BLOCK_ROWS) {
        block.first_row = row;
        block.rows = min(end_row - row, BLOCK_ROWS);
        find_starts(&block);
        if (dense->ones_at) multiply_one_vector(&block, ONES);
        int vector = own->first_column * dense->unit[1];
#if WORDS == 16
        for (; vector + 4 <= end; vector += 4) multiply_four_vectors(&block, vector);
        for (; vector + 2 <= end; vector += 2) multiply_two_vectors(&block, vector);
#endif
        for (; vector < end; vector++) multiply_one_vector(&block, vector);
    }
}
