/* Depthwise convolution on a GPU, with TAPS x TAPS filters and a STRIDE. w is [C, TAPS, TAPS].
 *
 * An item keeps four channels and PIXELS neighbouring columns, and walks down a strip of rows. A
 * word of x holds four channels of a pixel. Each row is turned into words that hold three
 * neighbouring pixels of a channel, and one dot4 adds such a word to each result that it lies
 * under. So a row is loaded and turned once for all the results that are open. The loads of
 * AHEAD steps, three at most, are under way at once.
 *
 * A word holds only two int16 codes, so three pixels of those take two words, and a dot2 each. */
#include "arch/nvidia/dependent_launch.h"
#include "common/divisor.h"
#include "conv/held_filters.h"
#include "conv/image.h"

#define SPAN ((PIXELS - 1) * STRIDE + TAPS) /* the columns of x that an item reads */
#define PAIRS ((SPAN + 1) / 2)
#define TRIPLES ((TAPS + 2) / 3)
#define OPEN ((TAPS + STRIDE - 1) / STRIDE) /* rows of results */
/* A step reads STRIDE rows, the last of which completes a result. The first has this many spare. */
#define SPARE (OPEN * STRIDE - TAPS)

typedef struct {
    uint taps[LANES][TAPS][TRIPLES]; /* the spare bytes are 0 */
    uint zero_points[LANES];         /* in every byte */
    int start[LANES];                /* of each sum */
} filter_words;

INLINE uint taps_mask(int triple) { return 0xffffffu >> 8 * max(3 * triple + 3 - TAPS, 0); }

INLINE void load_filters(filter_words *filters, __global const uint *w, intv w_zero, int x_zero,
                         uintv bias) {
    uint words[TAPS * TAPS];
    UNROLLED for (int i = 0; i < TAPS * TAPS; i++)
        words[i] = w[i];
    int zero[LANES], totals[LANES];
    VSTORE(w_zero, 0, zero);
    FOR_EACH_LANE (lane) {
        filters->zero_points[lane] = repeated(zero[lane]);
        totals[lane] = -TAPS * TAPS * zero[lane];
        UNROLLED for (int i = 0; i < TAPS * TRIPLES; i++) {
            const int row = i / TRIPLES, triple = i % TRIPLES;
            const int at = (lane * TAPS + row) * TAPS + 3 * triple;
            const uint taps = picked_bytes(words[at / 4], words[min(at / 4 + 1, TAPS * TAPS - 1)],
                                           0x3210 + at % 4 * 0x1111);
            filters->taps[lane][row][triple] = taps & taps_mask(triple);
            totals[lane] = dot4(ONES, filters->taps[lane][row][triple], totals[lane]);
        }
    }
    VSTORE(AS(int)(bias - AS(uint)(x_zero * VLOAD(0, totals))), 0, filters->start);
}

/* The item's part of x. */
typedef struct {
    __global const uchar *place; /* of the next row, which may lie outside the image */
    int row, rows;               /* that row's place among those that are to be read */
    int columns;                 /* a bit for each that lies within the image */
    int row_size, pixel_size;    /* in bytes */
    uint padding;
} strip;

/* Four channels of a pixel, or three pixels of a channel. */
#if CODE_SIZE == 1
typedef uint code_words;
#else
typedef uint2 code_words;
#endif

typedef struct {
    code_words of[STRIDE][SPAN];
} step_words;

INLINE void load_step(step_words *words, strip *from) {
    UNROLLED for (int row = 0; row < STRIDE; row++) {
        const int within = (uint)from->row++ < (uint)from->rows ? from->columns : 0;
        UNROLLED for (int i = 0; i < SPAN; i++) {
            words->of[row][i] = from->padding;
            if (within >> i & 1)
                words->of[row][i] =
                    *(__global const code_words *)STEPPED(from->place, i, from->pixel_size);
        }
        from->place += from->row_size;
    }
}

#if CODE_SIZE == 1
/* Two neighbouring pixels of two channels in each word, a channel to each half. */
typedef struct {
    uint of[PAIRS][LANES / 2];
} row_pairs;

INLINE void pair_up(row_pairs *pairs, const uint words[SPAN]) {
    UNROLLED for (int i = 0; i < PAIRS; i++) {
        const uint4 both = shifted((uint4)(words[2 * i], words[min(2 * i + 1, SPAN - 1)], 0, 0));
        pairs->of[i][0] = picked_bytes(both.x, both.y, 0x5140);
        pairs->of[i][1] = picked_bytes(both.x, both.y, 0x7362);
    }
}

/* Three pixels of a channel, and any fourth byte. */
INLINE uint triple_at(const row_pairs *pairs, int column, int lane) {
    return picked_bytes(pairs->of[column / 2][lane / 2],
                        pairs->of[min(column / 2 + 1, PAIRS - 1)][lane / 2],
                        (column % 2 ? 0x5541 : 0x5410) + lane % 2 * 0x2222);
}

INLINE int add_triple(uint codes, uint taps, int triple, int sum) { return dot4(codes, taps, sum); }
#else
/* Each pixel of a channel with the next. */
typedef struct {
    uint of[SPAN][LANES];
} row_pairs;

INLINE void pair_up(row_pairs *pairs, const uint2 words[SPAN]) {
    UNROLLED for (int i = 0; i < SPAN; i++) {
        const uint2 own = words[i], next = words[min(i + 1, SPAN - 1)];
        FOR_EACH_LANE (lane)
            pairs->of[i][lane] = picked_bytes(lane < 2 ? own.x : own.y, lane < 2 ? next.x : next.y,
                                              lane % 2 ? 0x7632 : 0x5410);
    }
}

/* Three pixels of a channel, and any fourth. */
INLINE uint2 triple_at(const row_pairs *pairs, int column, int lane) {
    return (uint2)(pairs->of[column][lane], pairs->of[min(column + 2, SPAN - 1)][lane]);
}

INLINE int add_triple(uint2 codes, uint taps, int triple, int sum) {
    sum = dot2(codes.x, taps, false, sum);
    return 3 * triple + 2 < TAPS ? dot2(codes.y, taps, true, sum) : sum;
}
#endif

/* `sums` are one column's and one channel's, the youngest first. */
INLINE void add_row(int sums[OPEN], const row_pairs *pairs, const filter_words *filters, int row,
                    int pixel, int lane) {
    code_words codes[TRIPLES];
    int excess = 0;
    UNROLLED for (int i = 0; i < TRIPLES; i++) {
        codes[i] = triple_at(pairs, pixel * STRIDE + 3 * i, lane);
        if (W_ZERO_POINTS)
            excess = add_triple(codes[i], filters->zero_points[lane] & taps_mask(i), i, excess);
    }
    UNROLLED for (int age = 0; age < OPEN; age++) {
        const int tap = age * STRIDE + row - SPARE;
        if (tap < 0) continue;
        sums[age] = as_int((uint)sums[age] - (uint)excess);
        UNROLLED for (int i = 0; i < TRIPLES; i++)
            sums[age] = add_triple(codes[i], filters->taps[lane][tap][i], i, sums[age]);
    }
}

/* Opens a row of results, and completes the oldest. */
INLINE void take_step(int sums[PIXELS][LANES][OPEN], const row_pairs pairs[STRIDE],
                      const filter_words *filters, held_pixels *done) {
    UNROLLED for (int pixel = 0; pixel < PIXELS; pixel++) {
        int oldest[LANES];
        FOR_EACH_LANE (lane) {
            int *own = sums[pixel][lane];
            UNROLLED for (int age = OPEN - 1; age > 0; age--)
                own[age] = own[age - 1];
            own[0] = filters->start[lane];
            UNROLLED for (int row = 0; row < STRIDE; row++)
                add_row(own, &pairs[row], filters, row, pixel, lane);
            oldest[lane] = own[OPEN - 1];
        }
        done->sums[pixel] = VLOAD(0, oldest);
#ifdef WIDE_SUMS
        done->high[pixel] = 0;
#endif
    }
}

typedef struct {
    int sums[PIXELS][LANES][OPEN];
    int row, rows;      /* the strip's row that the next step completes, and their count */
    int width, columns; /* of the result, and from the item's first on */
    held_pixels done;
} walk;

/* Takes the step in `words`, and refills them AHEAD steps on. Says whether another is left. */
INLINE bool go_on(walk *own, step_words *words, strip *from, const filter_words *filters,
                  const epilogue *stage, const held_filters *held, __local const uchar *lookup) {
    row_pairs pairs[STRIDE];
    UNROLLED for (int row = 0; row < STRIDE; row++)
        pair_up(&pairs[row], words->of[row]);
    load_step(words, from);
    take_step(own->sums, pairs, filters, &own->done);
    if (own->row >= 0) {
        own->done.end = own->done.row + own->columns;
        finish_pixels(stage, held, lookup, &own->done);
        own->done.row += own->width;
    }
    return ++own->row < own->rows;
}

/* Items go along the channels, the columns, the strips and the images. `sizes` is the count of
 * items, and of the rows in a strip. */
KERNEL run(INPUT(uchar, x), INPUT(uchar, w), IMAGE, int2 sizes, int4 vectors, int4 tiles_across,
           int4 strips, ZERO_POINTS, EPILOGUE) {
    __local uchar lookup[LOOKUP_SIZE];
    const epilogue stage = THIS_EPILOGUE;
    const geometry shape = THIS_IMAGE;
    int image = (int)(get_group_id(0) * GROUP + get_local_id(0));
    const bool exists = image < sizes.x;
    image = min(image, sizes.x - 1);
    const int channels = vectors.x * LANES, channel = take_remainder(&image, vectors) * LANES;
    const int column = take_remainder(&image, tiles_across) * PIXELS;
    const int row = take_remainder(&image, strips) * sizes.y;
    const int rows = min(sizes.y, shape.outputs.x - row);
    const int2 corner = (int2)(row, column) * STRIDE - shape.before;
    griddepcontrol_wait_and_launch();

    const int x_zero = x_zero_point_of(PARAMETER_OF(x_zero_point));
    const int top = max(corner.x, 0);
    const int bottom = min(corner.x + (rows - 1) * STRIDE + TAPS, shape.size.x);
    const long first_pixel = pixel_index(image, corner - (int2)(SPARE, 0), shape.size);
    strip from = {TENSOR(x) + (first_pixel * channels + channel) * CODE_SIZE,
                  corner.x - SPARE - top,
                  max(bottom - top, 0),
                  bits_within(corner.y, shape.size.y),
                  shape.size.y * channels * CODE_SIZE,
                  channels * CODE_SIZE,
                  repeated_code(x_zero)};
    step_words ahead[AHEAD];
    UNROLLED for (int i = 0; i < AHEAD; i++)
        load_step(&ahead[i], &from);

    held_filters held;
    hold_filters(&held, &stage, channel, channels);
    filter_words filters;
    load_filters(&filters, (__global const uint *)(TENSOR(w) + (long)channel * (TAPS * TAPS)),
                 load_w_zero_points(PARAMETER_OF(w_zero_point), &held),
                 x_zero + (CODE_SIZE == 1 ? A_SHIFT : 0), held.bias);
    hold_lookup(lookup, &stage);
    if (!exists) return;

    walk own = {{{{0}}}, 1 - OPEN, rows, shape.outputs.y, shape.outputs.y - column};
    own.done.row = (image * shape.outputs.x + row) * shape.outputs.y + column;
    own.done.apart = 1;
    /* NVIDIA's compiler will not unroll so long a body, and would index `ahead` in memory. */
#define GOES_ON(i) \
    (i >= AHEAD || go_on(&own, &ahead[i % AHEAD], &from, &filters, &stage, &held, lookup))
    NOT_UNROLLED while (GOES_ON(0) && GOES_ON(1) && GOES_ON(2)) {}
}
