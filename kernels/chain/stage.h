/* The end of a layer: from sums to codes, and through the residual and the table if it has them. */
#pragma once
#include "chain/stage_columns.h"
#include "epilogue/cpu_post_ops.h"

/* Whether plain_line is all that there is to do. */
INLINE bool has_plain_stage(layer_row layer) {
    return layer->stage.rounding == HALF_EVEN && !layer->stage.combines && !layer->stage.looks_up;
}

/* Adding the flip to a byte is the same as XORing it in. */
INLINE line_stage flipped_stage(layer_row layer, int flip) {
    const line_stage stage = {layer->stage.rounding, layer->stage.zero_point + flip,
                              layer->stage.low + flip, layer->stage.high + flip};
    return stage;
}

INLINE line_stage plain_stage_of(layer_row layer) { return flipped_stage(layer, layer->flip); }

/* The bytes to store, from sums in the plain order. */
INLINE line plain_line(line_stage stage, const int16 sums[4], const columns_row columns[4]) {
    quarter_scales scale[4];
    FOR_EACH_QUARTER (i) scale[i] = columns[i]->scale;
    return in_plain_order(half_even_line(stage, sums, scale));
}

/* Oclgrind cannot run an inlined function that returns this. */
INLINE void read_rule(binary_rule *by, layer_row layer) {
    __global const clq_binary_rule *rule = &layer->stage.rule;
    *by = (binary_rule){vload4(0, rule->inputs), vload4(0, rule->output), vload4(0, rule->codes),
                        rule->scale};
}

/* Whether only one of ONNX Runtime's sums comes between plain_line and the store. */
INLINE bool ends_in_fused_sum(layer_row layer) {
    return layer->stage.rounding == HALF_EVEN && layer->stage.combines &&
           IS_FUSED_SUM(layer->stage.rule.output[3]) && !layer->stage.looks_up && !layer->flip;
}

/* Turns a stage's codes into the bytes to store, in place. */
INLINE void follow_stage(layer_row layer, __global const uchar *constants, line *codes,
                         const line *others, int count) {
    if (layer->stage.combines) {
        binary_rule by;
        read_rule(&by, layer);
        combine_lines(&by, codes, others, count);
    }
    if (layer->stage.looks_up) look_up_lines(constants, codes, count);
    if (!layer->flip) return;
    NOT_UNROLLED for (int i = 0; i < count; i++)
        codes[i] ^= (int)0x80808080;
}

/* Any stage, for `count` lines that have the same columns. Each has four `sums`, in the native
 * or the plain order, and a line of `others` if the layer combines. */
static __attribute__((noinline)) void finish_lines(layer_row layer, __global const uchar *constants,
                                                   const int16 *sums, const columns_row columns[4],
                                                   bool native, const line *others, line *codes,
                                                   int count) {
    const line_stage stage = flipped_stage(layer, 0);
    quarter_scales scale[4];
    FOR_EACH_QUARTER (i) scale[i] = columns[i]->scale;
    if (stage.rounding == HALF_EVEN) {
        NOT_UNROLLED for (int i = 0; i < count; i++)
            codes[i] = half_even_line(stage, sums + 4 * i, scale);
    } else if (only_shifts_right(stage, scale)) {
        NOT_UNROLLED for (int i = 0; i < count; i++)
            codes[i] = fixed_point_line(stage, sums + 4 * i, scale);
    } else {
        quarter_scales kept[4];
        FOR_EACH_QUARTER (i) kept[i] = columns[i]->scale;
        NOT_UNROLLED for (int i = 0; i < count; i++)
            codes[i] = any_line(stage, sums + 4 * i, kept);
    }
    NOT_UNROLLED for (int i = 0; X86_BITS && !native && i < count; i++)
        codes[i] = in_plain_order(codes[i]);
    follow_stage(layer, constants, codes, others, count);
}
