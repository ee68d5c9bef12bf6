/* Writes the constants of one of a chain's layers. */
#include "chain/dense_constants.h"
#include "conv/cpu_depthwise_prepare.h"
#include "nn/cpu_softmax.h"

/* `numbers` is the layer's, the count of its parts, and its weights' sign bit. */
KERNEL run(INPUT(uchar, table), OUTPUT(uchar, all_constants), int4 numbers, INPUT(uchar, weights),
           long2 outer_strides, long2 inner_strides, PARAMETER(weight_zero_point), PARAMETER(bias),
           PARAMETER(scale), PARAMETER(multiplier), PARAMETER(shift), PARAMETER(entries)) {
    const layer_row layer = (layer_row)TENSOR(table) + numbers.x;
    __global uchar *constants = TENSOR(all_constants) + (long)layer->constants * LINE;
    const sources from = {TENSOR(weights),
                          (long4)(outer_strides, inner_strides),
                          numbers.z,
                          PARAMETER_OF(weight_zero_point),
                          PARAMETER_OF(bias),
                          PARAMETER_OF(scale),
                          PARAMETER_OF(multiplier),
                          PARAMETER_OF(shift),
                          PARAMETER_OF(entries)};
    if (get_group_id(0) == 0) prepare_table(layer, &from, constants);
    NOT_UNROLLED for (int part = get_group_id(0); part < numbers.y; part += get_num_groups(0)) {
        switch (layer->kind) {
        case CLQ_DENSE_LAYER: prepare_dense(layer, &from, constants, part); break;
        case CLQ_DEPTHWISE_LAYER: prepare_depthwise(layer, &from, constants, part); break;
        case CLQ_SOFTMAX_LAYER: prepare_softmax(&from, constants); break;
        }
    }
}
