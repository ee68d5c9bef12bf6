#include "ops/chain/chain.h"

#include <assert.h>
#include <stdlib.h>

clq_chain clq_chain_begin(clq_plan *plan, const clq_variant *variant, const clq_layer *first) {
    return (clq_chain){.plan = plan, .variant = variant, .batch = first->x.shape.size[0]};
}

void clq_chain_release(clq_chain *chain) { free(chain->links); }

/* One image of a view. Unless it is to have a border, its axes are merged. */
static clq_tensor image_of(const clq_tensor *view, bool is_bordered) {
    clq_tensor image = *view;
    image.shape.size[0] = 1;
    if (!is_bordered) clq_merge_axes(&image, NULL);
    return image;
}

static bool can_copy(const clq_tensor *view, bool is_bordered) {
    if (view->shape.ndim == 0 || clq_item_size(view) != 1 || clq_count(view) == 0) return false;
    const clq_tensor image = image_of(view, is_bordered);
    int64_t low, high;
    clq_tensor_span(&image, &low, &high);
    return image.shape.ndim <= 3 + is_bordered && high - low <= INT32_MAX &&
           clq_count(&image) <= CLQ_LARGEST_IMAGE &&
           (view->shape.size[0] == 1 || llabs(view->stride[0]) <= INT32_MAX);
}

static bool can_bring(const clq_layer *layer, const clq_tensor *other) {
    return !clq_is_given(other) ||
           (can_copy(other, false) && other->shape.size[0] == layer->x.shape.size[0]);
}

bool clq_chain_takes(const clq_layer *layer) {
    for (int i = 0; i < CLQ_FURTHER_PARTS; i++) {
        if (!can_bring(layer, &layer->further[i])) return false;
    }
    return (layer->descriptor.kind == CLQ_QUANTIZE_LAYER ||
            can_copy(&layer->x, layer->is_bordered)) &&
           layer->x.shape.size[0] <= INT32_MAX / 2 &&
           clq_image_size(layer->descriptor.result) <= CLQ_LARGEST_IMAGE &&
           can_bring(layer, &layer->other);
}

static int append(clq_chain *chain, const clq_layer *layer, clq_layer_inputs inputs,
                  clq_dtype result_type) {
    const int number = chain->link_count;
    clq_chain_link *links =
        chain->failed ? NULL : realloc(chain->links, ((size_t)number + 1) * sizeof *links);
    chain->failed = !links;
    if (!links) return CLQ_NO_IMAGE;
    chain->links = links;
    links[number] = (clq_chain_link){*layer, inputs, result_type, number};
    if (inputs.x != CLQ_NO_IMAGE) links[inputs.x].last_reader = number;
    if (inputs.other != CLQ_NO_IMAGE) links[inputs.other].last_reader = number;
    return chain->link_count++;
}

static clq_place place_on_device(clq_chain *chain, const clq_tensor *tensor, int64_t step) {
    assert(chain->memory_count < CLQ_CHAIN_MEMORIES);
    chain->memories[chain->memory_count++] = *tensor;
    return (clq_place){chain->memory_count, 0, chain->batch > 1 ? (int)step : 0};
}

/* Of an image that has up to three axes. */
static clq_layer copy_of(const clq_tensor *image) {
    clq_layer copy = {.descriptor = {.kind = CLQ_COPY_LAYER, .columns = 1}, .x = *image};
    clq_descriptor *row = &copy.descriptor;
    int sizes[3];
    for (int i = 0; i < 3; i++) {
        const int axis = image->shape.ndim - 3 + i;
        sizes[i] = (int)clq_shape_size(&image->shape, i - 3);
        row->x_strides[i] = sizes[i] > 1 ? (int)image->stride[axis] : 0;
    }
    row->x = row->result = (clq_image){sizes[0], sizes[1], sizes[2]};
    if (sizes[2] == 1) row->x_strides[2] = 1;
    if (sizes[1] == 1) row->x_strides[1] = sizes[2];
    return copy;
}

static int add_copy(clq_chain *chain, clq_layer *copy, int from) {
    clq_descriptor *row = &copy->descriptor;
    const bool has_runs = row->x_strides[2] == 1 && row->x_strides[1] == row->x.channels;
    const int64_t size = clq_image_size(row->result);
    row->rows = row->result.height;
    copy->cycles = 20 * (int64_t)row->rows + (has_runs ? size / 24 : size / 4);
    if (has_runs && row->rows == 1 && row->result.width == 1 && !copy->is_bordered) {
        row->piece = CLQ_PIECE;
        row->rows = (int)clq_divide_up(size, CLQ_PIECE);
    }
    return append(chain, copy, (clq_layer_inputs){from, CLQ_NO_IMAGE}, copy->x.dtype);
}

/* Gives an image that holds the view as a layer reads it, with the border that `bordered` wants.
 * It may be the one that is viewed, unless it must be new. */
static int bring(clq_chain *chain, const clq_tensor *view, int from, const clq_layer *bordered,
                 bool is_new) {
    if (chain->failed) return CLQ_NO_IMAGE;
    const clq_tensor image = image_of(view, bordered != NULL);
    const clq_chain_link *writer = from == CLQ_NO_IMAGE ? NULL : &chain->links[from];
    const int flip = clq_sign_bit(view->dtype) ^ (writer ? clq_sign_bit(writer->result_type) : 0);
    if (writer && !bordered && !is_new && !flip && clq_is_dense(&image) &&
        clq_count(&image) == clq_image_size(writer->layer.descriptor.result)) {
        return from;
    }
    clq_layer copy = copy_of(&image);
    clq_descriptor *row = &copy.descriptor;
    row->flip = flip;
    row->x_place = writer ? (clq_place){.offset = (int)view->offset}
                          : place_on_device(chain, view, view->stride[0]);
    if (bordered) {
        copy.is_bordered = true;
        row->result = bordered->descriptor.x;
        row->taps = bordered->descriptor.taps;
        row->x_zero_point = bordered->descriptor.x_zero_point ^ flip;
    }
    return add_copy(chain, &copy, from);
}

int clq_chain_add(clq_chain *chain, const clq_layer *layer, clq_layer_inputs inputs,
                  clq_dtype result_type) {
    clq_layer placed = *layer;
    if (layer->reads_in_place && inputs.x == CLQ_NO_IMAGE) {
        placed.descriptor.x_place = place_on_device(chain, &layer->x, layer->x.stride[0]);
    } else {
        const bool only_copies = layer->descriptor.kind == CLQ_COPY_LAYER;
        inputs.x =
            bring(chain, &layer->x, inputs.x, layer->is_bordered ? layer : NULL, only_copies);
        if (only_copies) return inputs.x;
        if (clq_is_given(&layer->rearranged))
            inputs.x = bring(chain, &layer->rearranged, inputs.x, NULL, false);
    }
    inputs.other = clq_is_given(&layer->other)
                       ? bring(chain, &layer->other, inputs.other, NULL, false)
                       : CLQ_NO_IMAGE;
    return append(chain, &placed, inputs, result_type);
}

void clq_chain_deliver(clq_chain *chain, int image, const clq_tensor *result) {
    if (chain->failed) return;
    const clq_chain_link *writer = &chain->links[image];
    const int64_t size = clq_image_size(writer->layer.descriptor.result);
    assert(writer->layer.descriptor.result_place.memory == CLQ_WORKSPACE);
    if (writer->last_reader != image) {
        const clq_tensor bytes = clq_vector_of(result->dtype, size);
        clq_layer copy = copy_of(&bytes);
        image = add_copy(chain, &copy, image);
        if (chain->failed) return;
    }
    clq_descriptor *row = &chain->links[image].layer.descriptor;
    row->result_place = place_on_device(chain, result, size);
    row->flip ^= clq_sign_bit(result->dtype);
}
