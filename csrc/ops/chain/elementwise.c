#include "ops/chain/elementwise.h"

bool clq_describe_pieces(const clq_tensor *x, int64_t piece, clq_layer *layer) {
    if (x->shape.ndim < 2 || clq_count(x) == 0) return false;
    const int64_t size = clq_shape_product(&x->shape, 1, x->shape.ndim);
    clq_descriptor *row = &layer->descriptor;
    row->x = row->result = (clq_image){1, 1, (int)size};
    row->piece = (int)piece;
    row->rows = (int)clq_divide_up(size, piece);
    row->columns = 1;
    layer->x = *x;
    return size <= CLQ_LARGEST_IMAGE;
}

bool clq_describe_quantizing(const clq_tensor *x, clq_quantizing how, const clq_code_stage *codes,
                             clq_layer *layer) {
    if (x->dtype != CLQ_FLOAT32 || !clq_is_dense(x) || !(CLQ_BYTES & CLQ_ONLY(codes->dtype)) ||
        !clq_describe_pieces(x, CLQ_PIECE, layer)) {
        return false;
    }
    clq_descriptor *row = &layer->descriptor;
    row->kind = CLQ_QUANTIZE_LAYER;
    row->quantize = how;
    row->stage = clq_unsigned_stage(codes);
    layer->reads_in_place = true;
    layer->cycles = row->x.channels;
    return true;
}
