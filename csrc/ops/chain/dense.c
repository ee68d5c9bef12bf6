#include "ops/chain/dense.h"

#include <math.h>

#include "ops/chain/stage.h"

enum { LANES = 16, LINE = 64, STAGE_COLUMNS_SIZE = 3 * LINE, CYCLES_TO_FINISH = 5 };

static int64_t reach_of(const clq_convolution *convolution, int axis) {
    return (convolution->pixels.size[1 + axis] - 1) * convolution->stride[axis] +
           (convolution->w.shape.size[1 + axis] - 1) * convolution->dilation[axis] + 1;
}

/* False if the image would be too large, or nearly all border. */
static bool describe_images(const clq_convolution *convolution, clq_layer *layer) {
    clq_descriptor *row = &layer->descriptor;
    const int64_t *x = convolution->x.shape.size, *pixels = convolution->pixels.size;
    for (int axis = 0; axis < 2; axis++) {
        layer->is_bordered |= convolution->before[axis] != 0;
        layer->is_bordered |= reach_of(convolution, axis) > x[1 + axis];
    }
    const int64_t height = layer->is_bordered ? reach_of(convolution, 0) : x[1];
    const int64_t width = layer->is_bordered ? reach_of(convolution, 1) : x[2];
    const int64_t area = clq_times(height, width), outputs = clq_times(pixels[1], pixels[2]);
    if (clq_times(area, x[3]) > CLQ_LARGEST_IMAGE || area > 16 * (x[1] * x[2] + 256) ||
        clq_times(outputs, convolution->filters) > CLQ_LARGEST_IMAGE) {
        return false;
    }
    row->x = (clq_image){(int)height, (int)width, (int)x[3]};
    row->result = (clq_image){(int)pixels[1], (int)pixels[2], (int)convolution->filters};
    for (int axis = 0; axis < 2; axis++) {
        const int64_t taps = convolution->w.shape.size[1 + axis];
        row->taps.size[axis] = (int)taps;
        row->taps.stride[axis] = pixels[1 + axis] > 1 ? (int)convolution->stride[axis] : 1;
        row->taps.dilation[axis] = taps > 1 ? (int)convolution->dilation[axis] : 1;
        row->taps.before[axis] = (int)convolution->before[axis];
    }
    return true;
}

/* The inputs of the most groups that one vector has filters of. */
static int span_of(const int group[2], int filters) {
    int64_t most = 1;
    for (int column = 0; column < filters; column += LANES) {
        const int64_t end = clq_min(column + LANES, filters), first = clq_max(end - LANES, 0);
        most = clq_max(most, (end - 1) / group[1] - first / group[1] + 1);
    }
    return (int)most * group[0];
}

static void describe_rows(clq_descriptor *row, int groups) {
    const clq_taps *taps = &row->taps;
    clq_dense *dense = &row->dense;
    const int channels = row->x.channels, filters = row->result.channels;
    const bool is_one_line = taps->stride[0] * row->x.width == taps->stride[1] * row->result.width;
    const int line = row->result.width * (is_one_line ? row->result.height : 1);
    dense->group[0] = channels / groups;
    dense->group[1] = filters / groups;
    dense->span = groups > 1 ? span_of(dense->group, filters) : channels;
    const bool is_by_tap = taps->dilation[1] > 1 || dense->span < channels;
    dense->has_run_for_each_tap = is_by_tap;
    const bool merges = LANES % filters == 0 && line % (LANES / filters) == 0 && !is_by_tap &&
                        taps->stride[1] <= taps->size[1] && !(dense->saturates && channels % 2);
    dense->merged = merges ? LANES / filters : 1;
    dense->line = line / dense->merged;
    dense->steps[0] = taps->stride[0] * row->x.width * channels;
    dense->steps[1] = dense->merged * taps->stride[1] * channels;
    dense->run =
        dense->span * (is_by_tap ? 1 : taps->size[1] + (dense->merged - 1) * taps->stride[1]);
    dense->run_quads = (int)clq_divide_up(dense->run, 4);
    const int runs_across = is_by_tap ? taps->size[1] : 1;
    dense->quads = dense->run_quads * runs_across * taps->size[0];
    dense->tap_row_depth = 4 * dense->run_quads * runs_across;
    dense->vectors = (int)clq_divide_up(filters, LANES);
}

/* Odd runs would split pairs, so the layer reads a copy of x in which each row's runs are one. That
 * is [the result's width, x's height, a run]. False if no such copy will do. */
static bool join_runs(clq_layer *layer) {
    const clq_descriptor *row = &layer->descriptor;
    const clq_taps *taps = &row->taps;
    clq_dense *dense = &layer->descriptor.dense;
    clq_tensor *view = &layer->rearranged;
    *view = clq_tensor_of(CLQ_UINT8,
                          &(clq_shape){4, {1, row->result.width, row->x.height, dense->run}});
    if (taps->dilation[0] > 1 || taps->dilation[1] > 1 || clq_count(view) > CLQ_LARGEST_IMAGE)
        return false;
    view->stride[1] = dense->steps[1];
    view->stride[2] = (int64_t)row->x.width * row->x.channels;
    dense->line = row->result.width;
    dense->steps[0] = taps->stride[0] * dense->run;
    dense->steps[1] = row->x.height * dense->run;
    dense->tap_row_depth = dense->run;
    dense->run *= taps->size[0];
    dense->quads = dense->run_quads = (int)clq_divide_up(dense->run, 4);
    return true;
}

/* False if the machine cannot compute such sums. */
static bool describe_sums(const clq_chain_machine *machine, const clq_convolution *convolution,
                          clq_summing summing, clq_layer *layer) {
    clq_dense *dense = &layer->descriptor.dense;
    dense->saturates = summing == CLQ_IN_PAIRS;
    dense->weight_lines = dense->saturates ? 1 : machine->weight_lines;
    dense->dot_shift = machine->dot_shift;
    describe_rows(&layer->descriptor, (int)convolution->groups);
    if (!dense->saturates) return clq_may_wrap(summing, clq_convolution_depth(convolution));
    return machine->saturating_products && convolution->groups == 1 &&
           convolution->x.dtype == CLQ_UINT8 && convolution->w.dtype == CLQ_INT8 &&
           (dense->run % 2 == 0 || dense->quads == dense->run_quads || join_runs(layer));
}

/* Gives their size. */
static int64_t describe_constants(clq_dense *dense, bool has_zero_point) {
    int64_t size = CLQ_TABLE_BYTES + clq_round_up(4 * (int64_t)dense->quads, LINE);
    dense->stage_at = (int)size;
    size += (int64_t)dense->vectors * STAGE_COLUMNS_SIZE;
    if (has_zero_point && dense->weight_lines == 1) {
        dense->factors_at = (int)size;
        size += (int64_t)dense->vectors * LINE;
        dense->ones_at = (int)size;
        size += (int64_t)dense->quads * LINE;
    }
    dense->weights_at = (int)size;
    return size + (int64_t)dense->vectors * dense->quads * dense->weight_lines * LINE;
}

/* The kernel's weights are signed, which moves the zero point of unsigned ones. */
static bool has_zero_point(const clq_tensor *w, const clq_tensor *zero_point) {
    if (clq_is_given(zero_point) && (!zero_point->host || clq_count(zero_point) > 1)) return true;
    const uint64_t bits = zero_point->host ? clq_scalar_bits(zero_point) : 0;
    return bits != (w->dtype == CLQ_UINT8 ? 128 : 0);
}

bool clq_describe_dense(const clq_variant *variant, const clq_convolution *convolution,
                        clq_summing summing, const clq_tensor *x_zero_point,
                        const clq_tensor *w_zero_point, const clq_output *output,
                        clq_layer *layer) {
    const clq_chain_machine *machine = variant->details;
    const int64_t weights = clq_count(&convolution->w);
    if (weights == 0 || weights > CLQ_LARGEST_IMAGE / LANES || clq_count(&convolution->x) == 0 ||
        clq_count(&output->result) == 0 || (clq_is_given(x_zero_point) && !x_zero_point->host) ||
        !describe_images(convolution, layer) ||
        !clq_describe_stage(output->stage.operands, output->stage.options, &output->post, layer) ||
        !describe_sums(machine, convolution, summing, layer)) {
        return false;
    }
    clq_descriptor *row = &layer->descriptor;
    clq_dense *dense = &row->dense;
    row->kind = CLQ_DENSE_LAYER;
    row->x_zero_point = (x_zero_point->host ? (int)clq_scalar_bits(x_zero_point) : 0) ^
                        clq_sign_bit(convolution->x.dtype);
    const bool is_grouped = dense->span < row->x.channels;
    dense->unit[0] =
        machine->words == LANES && (dense->vectors % 4 || dense->saturates || is_grouped) ? 8 : 4;
    const int64_t rows = (int64_t)row->result.height * row->result.width / dense->merged;
    dense->unit[1] = machine->words == LANES || rows == 1 ? 4 : 2;
    row->rows = (int)clq_divide_up(rows, dense->unit[0]);
    row->columns = (int)clq_divide_up(dense->vectors, dense->unit[1]);

    layer->x = convolution->x;
    layer->reads_in_place = convolution->x.dtype == CLQ_UINT8 && clq_is_dense(&convolution->x) &&
                            !layer->is_bordered && !clq_is_given(&layer->rearranged) &&
                            dense->run % 4 == 0;
    layer->sources[CLQ_SOURCE_WEIGHTS] = convolution->w;
    layer->sources[CLQ_SOURCE_WEIGHT_ZERO_POINT] = *w_zero_point;
    layer->sources[CLQ_SOURCE_BIAS] = output->bias;
    layer->constant_bytes =
        describe_constants(dense, has_zero_point(&convolution->w, w_zero_point));
    if (dense->ones_at && convolution->groups > 1) return false; /* each has its own row sums */
    layer->constant_parts = dense->vectors;
    const bool is_one_row = rows == 1 && dense->vectors >= 4 && !dense->saturates && !is_grouped;
    const int64_t tiled_rows = is_one_row ? 1 : clq_round_up(rows, 4);
    const int rate = dense->saturates ? machine->saturating_products : machine->products;
    const int64_t each = (int64_t)dense->quads * LINE / rate + CYCLES_TO_FINISH;
    layer->cycles = clq_max(tiled_rows * (dense->vectors + (dense->ones_at != 0)) * each,
                            layer->constant_bytes / CLQ_SHARED_CACHE_RATE);
    return layer->constant_bytes <= CLQ_LARGEST_IMAGE;
}

bool clq_describe_product(const clq_variant *variant, const clq_product *product,
                          clq_summing summing, clq_layer *layer) {
    const clq_tensor *a = &product->a, *b = &product->b;
    if (b->shape.ndim != 2 || clq_count(a) == 0 || clq_count(&product->a_zero_point) > 1)
        return false;
    const int64_t batch = a->shape.size[0], depth = b->shape.size[0], columns = b->shape.size[1];
    const int64_t rows = clq_count(a) / batch / depth;
    const clq_convolution convolution = {
        .x = clq_tensor_of(a->dtype, &(clq_shape){4, {batch, 1, rows, depth}}),
        .w = clq_tensor_of(b->dtype, &(clq_shape){4, {columns, 1, 1, depth}}),
        .filters = columns,
        .groups = 1,
        .stride = {1, 1},
        .dilation = {1, 1},
        .pixels = {3, {batch, 1, rows}},
    };
    if (!clq_describe_dense(variant, &convolution, summing, &product->a_zero_point,
                            &product->b_zero_point, &product->output, layer)) {
        return false;
    }
    layer->x = *a;
    layer->reads_in_place &= clq_is_dense(a);
    layer->sources[CLQ_SOURCE_WEIGHTS] = *b;
    return true;
}

/* In cycles: to pack a weight, to copy a code, and for each core to end one launch and begin
 * another. */
static const double PACKING = 2, COPYING = 0.1, LAUNCH = 25000;

/* The product's kernels pad the depth and the columns to 64, and spend this long on each. */
static const double PRODUCT_DEPTH = 0.2, PRODUCT_COLUMN = 0.6;

/* What they make in a cycle with AMX, and with pairs that saturate on any x86. */
static const double AMX_PRODUCTS = 400, SATURATING_PRODUCTS = 28;

/* A product in a graph sends the batch through memory twice, which makes those two this much more.
 */
static const double CUTTING = 1.5;

double clq_cycles_lost(const clq_layer *layer, const clq_variant *variant, const clq_device *device,
                       bool is_in_graph) {
    const clq_descriptor *row = &layer->descriptor;
    if (row->kind != CLQ_DENSE_LAYER) return 0;
    const clq_chain_machine *machine = variant->details;
    const int64_t taps = (int64_t)row->taps.size[0] * row->taps.size[1];
    const double batch = (double)layer->x.shape.size[0];
    const double depth = (double)clq_round_up(taps * row->dense.group[0], 64);
    const double columns = (double)clq_round_up(row->dense.group[1], 64);
    const int groups = row->result.channels / row->dense.group[1];
    const bool is_beside_amx =
        device->features & CLQ_X86_AMX && variant->needs & CLQ_X86_AVX512_VNNI;
    const double rate = row->dense.saturates ? SATURATING_PRODUCTS
                        : is_beside_amx      ? AMX_PRODUCTS
                                             : machine->rival_products;
    const double edges = PRODUCT_DEPTH * depth + PRODUCT_COLUMN * columns;
    const double product = batch * groups * row->result.height * row->result.width *
                           (depth * columns / rate + (is_in_graph ? CUTTING : 1) * edges);
    /* In a graph the weights are packed once, and a product would cut the chain in two. */
    const double own = batch * (double)layer->cycles;
    if (is_in_graph) return fmax(own - product - 2 * LAUNCH * device->compute_units, 0);
    const double copied = layer->reads_in_place ? 0 : (double)clq_count(&layer->x);
    const double packed = (double)layer->constant_bytes;
    return fmax(own + PACKING * packed + COPYING * copied - product - LAUNCH, 0);
}
