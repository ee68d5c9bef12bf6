/* Dense convolution on a GPU, for layers with too few channels or pixels to fill a product's tiles.
 * w's layout is contiguous columns.
 *
 * A team of items keeps some filters and walks a run of tiles of pixels. Both operands go from
 * memory straight into registers, CHUNK bytes of k at a time, and each item ends with four
 * neighbouring filters of PIXELS pixels, which it stores as they are. The file that includes this
 * one says how a team shares a tile, and multiplies.
 *
 * If it GATHERS, a chunk is put together from pieces of UNIT bytes, which a table locates in the
 * receptive field. Otherwise a pixel's codes are one row of x. Beyond the image and beyond the
 * depth, x holds its zero point.
 *
 * Of int16 codes, a tile has half as many pixels. Their high planes stand in the first half of its
 * places, and their low planes in the second. CHUNK and UNIT then count codes. */
#pragma once
#include "arch/nvidia/dependent_launch.h"
#include "common/divisor.h"
#include "conv/held_filters.h"
#include "conv/image.h"
#include "matmul/planes.h"

#define WORDS (CHUNK / 4)
#define LOADED 4 /* pixels, and filters, of which an item loads a chunk */
#define LOADED_PIXELS (LOADED / CODE_SIZE)
#define TABLE_SIZE (GATHERS ? 256 : 1)

typedef struct {
    uint of[LOADED][WORDS];
} chunks;

/* A tile's sums of products, and of x's codes alone. */
typedef struct {
    int products[HELD][LANES];
    int codes[HELD];
} tile_sums;

INLINE int own_filter(void);
INLINE int own_depth(void);
INLINE int loaded_pixel(int i);
INLINE int first_held_pixel(void);
INLINE void multiply(tile_sums *sums, const chunks *x, const chunks *w);
INLINE void add_up(intv totals[CODE_SIZE][PIXELS], const intv sums[HELD], __local intv *exchange);

typedef struct {
    __global const uchar *x;
    __local const int2 *table;
    geometry shape;
    int4 width, height; /* the result's, as divisors */
    long image_step;
    int4 steps; /* of x's rows, columns and channels, and the count of channels */
    int pixels, depth;
    uint padding;
} source;

/* An entry is a piece's offset, and a bit each for its row and its column among the field's. */
INLINE void fill_table(__local int2 *table, const source *from, int pieces) {
    const geometry *shape = &from->shape;
    for (int piece = (int)get_local_id(0); piece < pieces; piece += GROUP) {
        const uint k = piece * UNIT, tap = k / from->steps.w;
        const int2 place = (int2)(tap / shape->taps.y, tap % shape->taps.y) * shape->dilation;
        const int channel = k - tap * from->steps.w;
        table[piece] = (int2)(0, 1 << MOST_REACH);
        if (k >= from->depth) continue;
        table[piece] =
            (int2)(place.x * from->steps.x + place.y * from->steps.y + channel * from->steps.z,
                   1 << place.x | 0x10000 << place.y);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
}

/* Where each of the item's pixels begins in x, and the bits of the rows and columns that lie
 * outside the image. */
typedef struct {
    __global const uchar *corner[LOADED_PIXELS];
    int outside[LOADED_PIXELS];
} fields;

/* Pixels beyond the last repeat it. */
INLINE void find_fields(fields *found, const source *from, int first_pixel) {
    UNROLLED for (int i = 0; i < LOADED_PIXELS; i++) {
        int index = min(first_pixel + loaded_pixel(i), from->pixels - 1);
        if (!GATHERS) {
            found->corner[i] = STEPPED(from->x, index, from->depth * CODE_SIZE);
            continue;
        }
        const int column = take_remainder(&index, from->width);
        const int row = take_remainder(&index, from->height);
        const int2 corner = (int2)(row, column) * from->shape.stride - from->shape.before;
        found->corner[i] = STEPPED(from->x + index * from->image_step, corner.x, from->steps.x);
        found->corner[i] = STEPPED(found->corner[i], corner.y, from->steps.y);
        found->outside[i] = ~(bits_within(corner.x, from->shape.size.x) |
                              bits_within(corner.y, from->shape.size.y) << 16);
    }
}

INLINE void load_words(uint *words, __global const uchar *at, int size) {
    if (size >= 16) {
        UNROLLED for (int i = 0; i < size / 4; i += 4) {
            const uint4 four = *(__global const uint4 *)(at + 4 * i);
            words[i] = four.x, words[i + 1] = four.y, words[i + 2] = four.z, words[i + 3] = four.w;
        }
    } else if (size == 8) {
        const uint2 two = *(__global const uint2 *)at;
        words[0] = two.x, words[1] = two.y;
    } else {
        words[0] = size == 4   ? *(__global const uint *)at
                   : size == 2 ? *(__global const ushort *)at
                               : *at;
    }
}

/* As loaded: a single code has a word to itself until it is used, so that nothing waits for it. */
#define PIECE_WORDS ((UNIT * CODE_SIZE + 3) / 4)
typedef struct {
    uint of[LOADED_PIXELS][CHUNK / UNIT * PIECE_WORDS];
} pieces;

INLINE void load_pieces(pieces *loaded, const source *from, const fields *own, int k) {
    UNROLLED for (int piece = 0; piece < CHUNK / UNIT; piece++) {
        const int2 entry = GATHERS ? from->table[(uint)k / UNIT + piece] : (int2)(k * CODE_SIZE, 0);
        UNROLLED for (int i = 0; i < LOADED_PIXELS; i++) {
            uint *words = &loaded->of[i][piece * PIECE_WORDS];
            UNROLLED for (int word = 0; word < PIECE_WORDS; word++)
                words[word] = from->padding;
            if (GATHERS ? !(own->outside[i] & entry.y) : k < from->depth)
                load_words(words, STEPPED(own->corner[i], 1, entry.x), UNIT * CODE_SIZE);
        }
    }
}

INLINE void join_pieces(chunks *x, const pieces *loaded) {
    UNROLLED for (int i = 0; i < LOADED_PIXELS * WORDS; i++) {
        const uint *from = &loaded->of[i / WORDS][i % WORDS * (UNIT == 1 ? 4 : CODE_SIZE)];
#ifdef WIDE_SUMS
        const uint2 four = UNIT > 1 ? (uint2)(from[0], from[1])
                                    : (uint2)(picked_bytes(from[0], from[1], 0x5410),
                                              picked_bytes(from[2], from[3], 0x5410));
        const uint4 planes = shifted(planes_of_four(four).xyxy);
        x->of[i / WORDS][i % WORDS] = planes.x;
        x->of[LOADED_PIXELS + i / WORDS][i % WORDS] = planes.y;
#else
        const uint word = UNIT > 1 ? from[0] : joined_bytes(from[0], from[1], from[2], from[3]);
        x->of[i / WORDS][i % WORDS] = shifted((uint4)(word)).x;
#endif
    }
}

/* A team loads one step at a time, which for int16 codes is too little to keep memory busy. */
#if defined(ON_AMPERE) && CODE_SIZE == 2 && !GATHERS && !ONE_STEP && SHARES == 1
#include "arch/nvidia/global_memory.h"
INLINE void prefetch_tile(const source *from, int pixel, int end) {
    const int pixel_size = from->depth * CODE_SIZE,
              size = min(end - pixel, TILE_PIXELS) * pixel_size;
    NOT_UNROLLED for (int at = (int)((uint)get_local_id(0) % TEAM) * 64; at < size; at += TEAM * 64)
        prefetch_global_l2(STEPPED(from->x + at, pixel, pixel_size));
}
#else
#define prefetch_tile(from, pixel, end)
#endif

/* Filters beyond the last repeat it. */
typedef struct {
    __global const uchar *first[LOADED];
} filter_rows;

INLINE void load_weights(chunks *w, const filter_rows *rows, int k) {
    UNROLLED for (int i = 0; i < LOADED; i++)
        load_words(w->of[i], rows->first[i] + k, CHUNK);
}

/* Each plane has a zero point of its own. */
INLINE int zero_point_in(int plane, int x_zero) {
    return CODE_SIZE == 1 ? x_zero : as_char(plane_of((ushort)x_zero, plane, true));
}

INLINE void start_sums(tile_sums *sums, const uintv starts[CODE_SIZE]) {
    UNROLLED for (int i = 0; i < HELD; i++) {
        VSTORE(AS(int)(starts[i * CODE_SIZE / HELD]), 0, sums->products[i]);
        sums->codes[i] = 0;
    }
}

INLINE void end_sums(held_pixels *done, const tile_sums *sums, intv w_zero,
                     __local intv *exchange) {
    intv centred[HELD];
    UNROLLED for (int i = 0; i < HELD; i++) {
        centred[i] = AS(int)(AS(uint)(VLOAD(0, sums->products[i])) -
                             AS(uint)(w_zero) * (uint)sums->codes[i]);
    }
    intv totals[CODE_SIZE][PIXELS];
    add_up(totals, centred, exchange);
    UNROLLED for (int i = 0; i < PIXELS; i++) {
        done->sums[i] = totals[CODE_SIZE - 1][i];
#ifdef WIDE_SUMS
        done->high[i] = totals[0][i];
#endif
    }
}

/* Teams go along the filters, and then along runs of tiles. `sizes` is the count of pixels and of
 * filters, the depth, and the length of w's columns. SHARES teams share a tile's depth. */
KERNEL run(INPUT(uchar, x), INPUT(uchar, w), PARAMETER(w_sums), IMAGE, long image_step, int4 steps,
           int4 width, int4 height, int4 sizes, int4 blocks, int run_pixels, ZERO_POINTS,
           EPILOGUE) {
    __local int2 table[TABLE_SIZE];
    __local intv exchange[SHARES > 1 ? GROUP * HELD : 1];
    __local uchar lookup[LOOKUP_SIZE];
    const epilogue stage = THIS_EPILOGUE;
    source from = {TENSOR(x),  table, THIS_IMAGE, width,  height,
                   image_step, steps, sizes.x,    sizes.z};
    const int filters = sizes.y, depth = (sizes.z + STEP - 1) / STEP * STEP;
    const uint team = (uint)get_group_id(0) * (GROUP / TEAM) + (uint)get_local_id(0) / TEAM;
    const int share = team % SHARES;
    int run_index = team / SHARES;
    const int wanted = take_remainder(&run_index, blocks) * TILE_FILTERS + own_filter();
    const int filter = min(wanted, (filters - 1) & -LANES);
    const int begin = run_index * run_pixels, end = min(begin + run_pixels, from.pixels);
    if (GATHERS) fill_table(table, &from, depth / UNIT);
    filter_rows rows;
    UNROLLED for (int i = 0; i < LOADED; i++)
        rows.first[i] = TENSOR(w) + (long)min(filter + i, filters - 1) * sizes.w;
    fields own;
    find_fields(&own, &from, begin);
    griddepcontrol_wait_and_launch();

    const int x_zero = x_zero_point_of(PARAMETER_OF(x_zero_point));
    from.padding = repeated_code(x_zero);
    const int first_k = share * STEP + own_depth();
    pieces loaded;
    chunks codes, weights;
    load_pieces(&loaded, &from, &own, first_k);
    load_weights(&weights, &rows, first_k);
    prefetch_tile(&from, begin, end);
    held_filters held;
    hold_filters(&held, &stage, filter, filters);
    const intv w_zero = load_w_zero_points(PARAMETER_OF(w_zero_point), &held);
    const uintv w_total = AS(uint)(values_at_int(PARAMETER_OF(w_sums), filter, held.count));
    const uintv centred_total = w_total - AS(uint)(w_zero) * (uint)depth;
    uintv starts[CODE_SIZE];
    UNROLLED for (int plane = 0; plane < CODE_SIZE; plane++) {
        const uint zero_point = (uint)(zero_point_in(plane, x_zero) + A_SHIFT);
        starts[plane] = share ? (uintv)(0) : held.bias - zero_point * centred_total;
    }
    hold_lookup(lookup, &stage);

    NOT_UNROLLED for (int pixel = begin; pixel < end; pixel += TILE_PIXELS) {
        prefetch_tile(&from, pixel + TILE_PIXELS, end);
        tile_sums sums;
        start_sums(&sums, starts);
        join_pieces(&codes, &loaded);
        if (!ONE_STEP) {
            NOT_UNROLLED for (int k = first_k + SHARES * STEP; k - own_depth() < depth;
                              k += SHARES * STEP) {
                const chunks earlier = weights;
                load_pieces(&loaded, &from, &own, k);
                load_weights(&weights, &rows, k);
                multiply(&sums, &codes, &earlier);
                join_pieces(&codes, &loaded);
            }
        }
        multiply(&sums, &codes, &weights);
        if (SHARES == 1 && pixel + TILE_PIXELS < end) {
            find_fields(&own, &from, pixel + TILE_PIXELS);
            load_pieces(&loaded, &from, &own, first_k);
            if (!ONE_STEP) load_weights(&weights, &rows, first_k);
        }
        held_pixels done;
        end_sums(&done, &sums, w_zero, exchange);
        done.row = pixel + first_held_pixel();
        done.end = wanted < filters ? end : 0;
        done.apart = TILE_PIXELS * CODE_SIZE / HELD;
        finish_pixels(&stage, &held, lookup, &done);
        if (SHARES > 1) break;
    }
}
