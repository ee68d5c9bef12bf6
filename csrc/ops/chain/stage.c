#include "ops/chain/stage.h"

void clq_describe_rule(const clq_option *options, clq_dtype dtype, clq_layer *layer) {
    clq_binary_rule *rule = &layer->descriptor.stage.rule;
    const int sign_bit = clq_sign_bit(dtype);
    for (int i = 0; i < 4; i++) {
        rule->inputs[i] = (int)options[CLQ_BINARY_A_MULTIPLIER + i].integer;
        rule->output[i] = (int)options[CLQ_BINARY_MULTIPLIER + i].integer;
        rule->codes[i] = (int)options[CLQ_BINARY_A_ZERO_POINT + i].integer + sign_bit;
    }
    rule->output[CLQ_BINARY_ZERO_POINT - CLQ_BINARY_MULTIPLIER] += sign_bit;
    rule->scale = (float)options[CLQ_BINARY_SCALE].floating;
    layer->descriptor.stage.combines = 1;
}

void clq_describe_table(const clq_tensor *table, clq_layer *layer) {
    layer->descriptor.stage.looks_up = 1;
    layer->descriptor.stage.table_sign_bit = clq_sign_bit(table->dtype);
    layer->sources[CLQ_SOURCE_TABLE] = *table;
}

bool clq_describe_stage(const clq_tensor *stage_operands, const clq_option *stage_options,
                        const clq_post_ops *post, clq_layer *layer) {
    clq_code_stage codes;
    if (!clq_code_stage_of(stage_options, &codes)) return false;
    const clq_tensor *scale = &stage_operands[CLQ_STAGE_SCALE];
    layer->descriptor.stage = clq_unsigned_stage(&codes);
    layer->descriptor.stage.scale_form = !clq_is_given(scale)          ? CLQ_MULTIPLIERS
                                         : scale->dtype == CLQ_FLOAT32 ? CLQ_FLOAT32_SCALES
                                                                       : CLQ_FLOAT64_SCALES;
    layer->sources[CLQ_SOURCE_SCALE] = *scale;
    layer->sources[CLQ_SOURCE_MULTIPLIER] = stage_operands[CLQ_STAGE_MULTIPLIER];
    layer->sources[CLQ_SOURCE_SHIFT] = stage_operands[CLQ_STAGE_SHIFT];
    layer->constant_bytes = CLQ_TABLE_BYTES;
    layer->other = post->residual;
    if (clq_is_given(&post->residual)) clq_describe_rule(post->options, codes.dtype, layer);
    if (clq_is_given(&post->table)) clq_describe_table(&post->table, layer);
    return true;
}
