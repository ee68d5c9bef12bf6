#include "ops/conv/depthwise_cpu.h"

#include "ops/chain/stage.h"

enum { LINE = 64, STAGE_CONSTANTS = 4 * 3 * LINE, VARIES = -1 };

/* A longer period's constants would crowd the first cache, and so would a band of more words. */
enum { LONGEST_PERIOD = 2048, WORDS_IN_CACHE = 64 };

/* False if an offset could overflow. */
static bool describe_images(const clq_convolution *convolution, clq_descriptor *row) {
    const int64_t *x = convolution->x.shape.size, *pixels = convolution->pixels.size;
    int64_t extent = x[3];
    for (int axis = 0; axis < 2; axis++) {
        const int64_t taps = convolution->w.shape.size[1 + axis];
        const int64_t stride = pixels[1 + axis] > 1 ? convolution->stride[axis] : 1;
        const int64_t dilation = taps > 1 ? convolution->dilation[axis] : 1;
        const int64_t reach =
            clq_max(clq_times(pixels[1 + axis], stride), clq_times(taps, dilation));
        extent = clq_times(extent, clq_max(clq_max(reach, x[1 + axis]), convolution->before[axis]));
        if (convolution->before[axis] < -x[1 + axis]) return false;
        row->taps.size[axis] = (int)taps;
        row->taps.stride[axis] = (int)stride;
        row->taps.dilation[axis] = (int)dilation;
        row->taps.before[axis] = (int)convolution->before[axis];
    }
    row->x = (clq_image){(int)x[1], (int)x[2], (int)x[3]};
    row->result = (clq_image){(int)pixels[1], (int)pixels[2], (int)x[3]};
    return extent <= CLQ_LARGEST_IMAGE;
}

/* Counted from the least code. */
static int zero_point_of(const clq_tensor *codes, const clq_tensor *zero_point) {
    if (!clq_is_given(zero_point)) return clq_sign_bit(codes->dtype);
    if (!zero_point->host || clq_count(zero_point) > 1) return VARIES;
    return (int)clq_scalar_bits(zero_point) ^ clq_sign_bit(codes->dtype);
}

/* A weight less its zero point takes nine bits, so it is a short unless the zero point is in the
 * middle. A 3 x 3 filter may also split it into two bytes, of which all weights share one. */
static void describe_words(const clq_variant *variant, int w_zero_point, clq_descriptor *row) {
    const clq_chain_machine *machine = variant->details;
    const clq_taps *taps = &row->taps;
    clq_depthwise *own = &row->depthwise;
    const bool is_usual = taps->size[0] == taps->size[1] && taps->dilation[0] == 1 &&
                          taps->stride[0] == taps->stride[1] && taps->stride[0] <= 2;
    const bool is_3x3 = is_usual && taps->size[0] == 3 && w_zero_point > 0;
    const bool is_5x5 = is_usual && taps->size[0] == 5 && w_zero_point == 128;
    own->in_registers = variant->needs & CLQ_X86_AVX512_VNNI && (is_3x3 || is_5x5);
    own->excess = own->in_registers ? 128 - w_zero_point : 0;
    own->is_woven = machine->words >= 8;
    const bool has_dot =
        variant->needs & (CLQ_X86_AVX512_VNNI | CLQ_X86_AVX_VNNI | CLQ_AARCH64_SDOT);
    const bool in_bytes = own->in_registers || (has_dot && w_zero_point == 128);
    own->word_taps = in_bytes ? 4 : 1 + own->is_woven;
    own->dot_shift = in_bytes ? machine->dot_shift : 0;
    own->row_words = (int)clq_divide_up(taps->size[1], own->word_taps);
    own->words = own->in_registers && is_5x5 ? 7 : taps->size[0] * own->row_words;
    own->strip_constants = STAGE_CONSTANTS + own->words * LINE * (own->word_taps > 1 ? 4 : 2);
}

/* The period is whole lines if it can be, and otherwise long enough that its last strip, which is
 * narrower, matters little. */
static void describe_strips(clq_descriptor *row) {
    const int channels = row->result.channels, row_bytes = row->result.width * channels;
    int64_t period = channels;
    while (period % LINE && period <= LONGEST_PERIOD) period *= 2;
    if (period > LONGEST_PERIOD) period = clq_round_up(LONGEST_PERIOD / 2, channels);
    clq_depthwise *own = &row->depthwise;
    own->period = (int)clq_min(period, row_bytes);
    own->period_strips = (int)clq_divide_up(own->period, LINE);
    row->rows = row->result.height;
    row->columns = row_bytes / own->period * own->period_strips +
                   (int)clq_divide_up(row_bytes % own->period, LINE);
}

/* The rows of the result whose rows of x have so many words at most. It may be 0. */
static int rows_within(const clq_descriptor *row, int words) {
    const int spare =
        words / row->depthwise.row_words - (row->taps.size[0] - 1) * row->taps.dilation[0] - 1;
    return spare < 0 ? 0 : spare / row->taps.stride[0] + 1;
}

static int64_t cycles_for_a_line(const clq_variant *variant, const clq_descriptor *row) {
    const clq_chain_machine *machine = variant->details;
    const clq_depthwise *own = &row->depthwise;
    if (own->in_registers) return 8 * own->words + 10 * row->taps.stride[0];
    const int words = own->row_words * (row->taps.size[0] + 2 * row->taps.stride[0]);
    return 30 + words * (machine->words == 16 ? 6 : 8);
}

bool clq_describe_depthwise(const clq_variant *variant, const clq_convolution *convolution,
                            const clq_tensor *x_zero_point, const clq_tensor *w_zero_point,
                            const clq_output *output, clq_layer *layer) {
    clq_descriptor *row = &layer->descriptor;
    const int64_t channels = convolution->x.shape.size[3], *taps = convolution->w.shape.size;
    row->x_zero_point = zero_point_of(&convolution->x, x_zero_point);
    if (convolution->groups != channels || convolution->filters != channels ||
        taps[1] > CLQ_DEPTHWISE_BAND_WORDS || taps[2] > CLQ_DEPTHWISE_WIDEST ||
        clq_count(&convolution->x) == 0 || clq_count(&convolution->w) == 0 ||
        clq_count(&output->result) == 0 || row->x_zero_point == VARIES ||
        !describe_images(convolution, row) ||
        (row->taps.stride[1] > 1 && channels * (CLQ_DEPTHWISE_RUNS - 1) < LINE) ||
        !clq_describe_stage(output->stage.operands, output->stage.options, &output->post, layer)) {
        return false;
    }
    row->kind = CLQ_DEPTHWISE_LAYER;
    describe_words(variant, zero_point_of(&convolution->w, w_zero_point), row);
    describe_strips(row);
    clq_depthwise *own = &row->depthwise;
    const int64_t tallest =
        clq_min(rows_within(row, CLQ_DEPTHWISE_BAND_WORDS), CLQ_DEPTHWISE_TALLEST_BAND);
    const int64_t wanted =
        own->in_registers ? tallest : clq_max(rows_within(row, WORDS_IN_CACHE), 8);
    own->band = (int)clq_min(wanted, tallest);

    layer->x = convolution->x;
    layer->sources[CLQ_SOURCE_WEIGHTS] = convolution->w;
    layer->sources[CLQ_SOURCE_WEIGHT_ZERO_POINT] = *w_zero_point;
    layer->sources[CLQ_SOURCE_BIAS] = output->bias;
    layer->constant_bytes += (int64_t)own->period_strips * own->strip_constants;
    layer->constant_parts = own->period_strips;
    layer->cycles = cycles_for_a_line(variant, row) * (row->rows + 2) * row->columns;
    return own->band > 0 && layer->constant_bytes <= CLQ_LARGEST_IMAGE;
}
