#include "ops/chain/join.h"

enum { LINE = 64, CYCLES_FOR_A_LINE = 4 };

static clq_layer join_of(const clq_tensor *x, const clq_tensor *other, int rows) {
    const int64_t runs = x->shape.size[0] * rows;
    const int first = (int)(clq_count(x) / runs), second = (int)(clq_count(other) / runs);
    const int64_t lines = clq_divide_up(first, LINE) + clq_divide_up(second, LINE);
    return (clq_layer){.descriptor = {.kind = CLQ_JOIN_LAYER,
                                      .x = {1, rows, first},
                                      .result = {1, rows, first + second},
                                      .rows = rows,
                                      .columns = 1},
                       .x = *x,
                       .other = *other,
                       .cycles = CYCLES_FOR_A_LINE * lines * rows};
}

bool clq_describe_join(const clq_tensor *parts, int count, int axis, const clq_tensor *result,
                       clq_layer *layer) {
    if (axis == 0 || count > 2 + CLQ_FURTHER_PARTS || clq_count(result) == 0 ||
        clq_count(result) / result->shape.size[0] > CLQ_LARGEST_IMAGE) {
        return false;
    }
    *layer = join_of(&parts[0], &parts[1], (int)clq_shape_product(&result->shape, 1, axis));
    for (int i = 2; i < count; i++) layer->further[i - 2] = parts[i];
    return true;
}

clq_layer clq_join_further(const clq_descriptor *join, const clq_tensor *part) {
    const clq_image image = join->result;
    const clq_shape shape = {3, {part->shape.size[0], image.width, image.channels}};
    const clq_tensor joined = clq_tensor_of(part->dtype, &shape);
    return join_of(&joined, part, image.width);
}
