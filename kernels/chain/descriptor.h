/* One row of a chain's table. The host includes this file too, so it has only int and float.
 *
 * A layer maps one image to one image, each a dense [height, width, channels]. What it reads lies
 * in the chain's workspace, where every code is unsigned: an int8 code is held as code + 128, and
 * the zero points and limits here count in the same way. */
#ifndef CLQ_CHAIN_DESCRIPTOR_H
#define CLQ_CHAIN_DESCRIPTOR_H

enum {
    CLQ_COPY_LAYER,
    CLQ_DENSE_LAYER,
    CLQ_DEPTHWISE_LAYER,
    CLQ_ELEMENTWISE_LAYER,
    CLQ_POOL_LAYER,
    CLQ_SOFTMAX_LAYER,
    CLQ_QUANTIZE_LAYER,
    CLQ_JOIN_LAYER,
};

/* A layer may read this many bytes before and after an image, and must ignore them. It writes
 * only within the result, and two shares that overlap write the same bytes. */
enum { CLQ_CHAIN_SLACK = 256 };

/* A layer with a stage keeps the start of its constants for the table. */
enum { CLQ_TABLE_BYTES = 256 };

typedef struct {
    int height, width, channels;
} clq_image;

/* A chain's kernel takes the workspace, and so many operands and results. */
enum { CLQ_WORKSPACE, CLQ_CHAIN_MEMORIES = 6 };

/* `memory` is the workspace, or an operand or result from 1 on. `step` is from image to image. */
typedef struct {
    int memory, offset, step;
} clq_place;

/* Pairs are (vertical, horizontal). */
typedef struct {
    int size[2], stride[2], dilation[2], before[2];
} clq_taps;

/* The fields of binary_rule, in kernels/epilogue/binary.h. */
typedef struct {
    int inputs[4], output[4], codes[4];
    float scale;
} clq_binary_rule;

enum { CLQ_MULTIPLIERS, CLQ_FLOAT32_SCALES, CLQ_FLOAT64_SCALES };

/* How sums become codes, which may then be combined with `other` and looked up in a table. */
typedef struct {
    int rounding; /* a place in clq_stage_roundings */
    int zero_point, low, high;
    int scale_form; /* of the sources */
    int combines, looks_up;
    clq_binary_rule rule;
    int table_sign_bit;
} clq_layer_stage;

/* chain/dense.h explains the words. */
typedef struct {
    int merged;                /* pixels in a row */
    int line;                  /* rows in a line of the result */
    int steps[2];              /* in x, from line to line and from row to row */
    int run, run_quads, quads; /* a run's bytes and quads, and a row's quads */
    int tap_row_depth;         /* among a row's quads, in bytes, from one row of taps to the next */
    int vectors;
    int group[2], span; /* a group's inputs and filters, and the inputs that a vector reads */
    int has_run_for_each_tap;
    int saturates;               /* each pair of products does, at 16 bits */
    int unit[2];                 /* the rows and the vectors in which shares count */
    int weight_lines, dot_shift; /* as in clq_chain_machine */
    int stage_at, factors_at, ones_at, weights_at; /* among the constants; 0 for none */
} clq_dense;

/* A row of a depthwise layer's result is one run of bytes, whatever its channels, and is cut into
 * *strips* a line wide. A strip is computed from top to bottom, so its weights and its left and
 * right borders stay the same, and each row of x that it reads serves several rows of the result.
 *
 * The strips' channels repeat after a *period* of whole pixels. Each strip of a period has its own
 * constants: four stage_columns, then four quarters of weights for each *word* of each row of taps.
 * A word is as many neighbouring taps as one lane multiplies at once. */
typedef struct {
    int word_taps; /* 4 bytes, or 2 shorts on x86 and 1 elsewhere */
    int row_words, words;
    int is_woven, dot_shift; /* as in common/lines.h and chain/dot.h */
    int period, period_strips;
    int strip_constants; /* their bytes */
    int band;            /* the rows of the result that a strip takes at a time */
    int in_registers;    /* for conv/cpu_depthwise_vnni.h */
    int excess;          /* what each byte lacks of its weight, if they are 3 x 3 */
} clq_depthwise;

enum {
    CLQ_DEPTHWISE_WIDEST = 32, /* taps in a row */
    CLQ_DEPTHWISE_RUNS = 9,    /* pixels in a strip, if they are not neighbours in x */
    CLQ_DEPTHWISE_TALLEST_BAND = 16,
    CLQ_DEPTHWISE_BAND_WORDS = 256, /* of all the rows of x that a band reads */
};

enum { CLQ_MAX_POOL, CLQ_AVERAGE_POOL, CLQ_MEAN, CLQ_FLOAT_AVERAGE };

/* A pool's rows are the result's pixels, and its columns are lines. The stage has its limits.
 * The roundings are of codes as they are outside the chain, so its zero point is their sign bit. */
typedef struct {
    int method;
    int fixed[4]; /* these two are as in mean_codes */
    float floating[2];
} clq_pooling;

/* Its constants are the powers of kernels/nn/softmax.h. */
typedef struct {
    int in_floats, divides;
    int zero_point, sign_bit; /* of the result outside the chain */
    float scale;
} clq_softmax;

/* See kernels/quantize/strays.h. */
typedef struct {
    float reach, steps;
} clq_strays;

/* The stage has its zero point and limits. */
typedef struct {
    int divides, ties_away;
    float scale;
    clq_strays strays;
} clq_quantizing;

typedef struct {
    int kind;
    clq_image x, result;
    clq_taps taps;
    int x_zero_point; /* which pixels beyond the image hold */
    clq_layer_stage stage;
    int x_strides[3]; /* for a copy: see chain/copy.h */
    clq_dense dense;
    clq_depthwise depthwise;
    clq_pooling pool;
    clq_softmax softmax;
    clq_quantizing quantize;
    int piece;         /* the elements in a row, if the image is taken as one run */
    int other_repeats; /* whether an elementwise layer's `other` is one piece, for every row */

    /* The result is cut into shares along these two axes, whose units the kind chooses: rows or
     * pixels, and channels or blocks of them. */
    int rows, columns;

    /* The chain fills in the rest. */
    int flip; /* XORed into each byte that is stored: 128 where int8 leaves the chain, or else 0 */
    clq_place x_place, other_place, result_place;
    int constants; /* their offset, in lines of 64 bytes */
    int row_shares, column_shares;
} clq_descriptor;

/* The most cores that share the layers of one image. Each needs a line of the work counters. */
enum { CLQ_LARGEST_TEAM = 32 };

/* In place of a count of open teams: see chain/teams.h. */
enum { CLQ_ONE_TEAM = -1 };

#endif
