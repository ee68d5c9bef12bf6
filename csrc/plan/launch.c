#include "plan/launch.h"

#include <assert.h>
#include <string.h>

#include "base/host_copy.h"
#include "runtime/buffer.h"

void clq_define(clq_launch *launch, const char *name, int value) {
    clq_text_append(&launch->defines, " -D%s=%d", name, value);
}

void clq_define_word(clq_launch *launch, const char *name, const char *prefix, const char *word) {
    clq_text_append(&launch->defines, " -D%s=%s%s", name, prefix, word);
}

void clq_define_type(clq_launch *launch, const char *name, clq_dtype dtype) {
    clq_define_word(launch, name, "dtype_", clq_dtypes[dtype].name);
}

void clq_pass(clq_launch *launch, const void *value, size_t size) {
    clq_kernel_arguments *arguments = &launch->arguments;
    assert(arguments->count < CLQ_MAX_KERNEL_ARGUMENTS && size <= sizeof arguments->value[0]);
    arguments->size[arguments->count] = (unsigned char)size;
    memcpy(arguments->value[arguments->count++], value, size);
}

void clq_pass_long(clq_launch *launch, int64_t value) { clq_pass(launch, &value, sizeof value); }

void clq_pass_divisor(clq_launch *launch, int64_t divisor) {
    int shift = 0;
    while (INT64_C(1) << shift < divisor) shift++;
    const int64_t multiplier = clq_divide_up(INT64_C(1) << (31 + shift), divisor);
    const uint32_t parts[4] = {(uint32_t)divisor, (uint32_t)multiplier, (uint32_t)shift};
    clq_pass(launch, parts, sizeof parts);
}

void clq_pass_buffer(clq_launch *launch, const clq_tensor *tensor) {
    if (tensor->buffer) launch->arguments.buffers |= (uint64_t)1 << launch->arguments.count;
    clq_pass(launch, (const void *)&tensor->buffer, sizeof(clq_memory));
}

void clq_pass_work_counter(clq_launch *launch) {
    clq_pass_buffer(launch, &(clq_tensor){0});
    launch->arguments.work_counter_place = launch->arguments.count;
}

/* The next argument must begin with the tensor's offset, in these units. */
static void pass_origin(clq_launch *launch, const clq_tensor *tensor, int64_t unit) {
    clq_pass_buffer(launch, tensor);
    assert(launch->arguments.count < CLQ_MAX_KERNEL_ARGUMENTS);
    if (tensor->buffer)
        launch->arguments.offset_unit[launch->arguments.count] = (unsigned char)unit;
}

void clq_pass_tensor(clq_launch *launch, const clq_tensor *tensor) {
    pass_origin(launch, tensor, clq_item_size(tensor));
    clq_pass_long(launch, tensor->offset / clq_item_size(tensor));
}

void clq_pass_bytes(clq_launch *launch, const clq_tensor *tensor) {
    pass_origin(launch, tensor, 1);
    clq_pass_long(launch, tensor->offset);
}

uint64_t clq_scalar_bits(const clq_tensor *tensor) {
    union {
        uint8_t byte;
        uint16_t two;
        uint32_t four;
        uint64_t eight;
    } bits = {.eight = 0};
    clq_host_copy(CLQ_GATHER, tensor, 0, 1, (char *)&bits);
    switch (clq_item_size(tensor)) {
    case 1: return bits.byte;
    case 2: return bits.two;
    case 4: return bits.four;
    default: return bits.eight;
    }
}

void clq_pass_parameter(clq_launch *launch, const clq_tensor *tensor, uint32_t absent_bits) {
    uint64_t place_and_step[2] = {absent_bits, 0};
    if (tensor->host) place_and_step[0] = clq_scalar_bits(tensor);
    if (tensor->buffer) {
        place_and_step[0] = (uint64_t)tensor->offset;
        place_and_step[1] = clq_count(tensor) > 1;
    }
    pass_origin(launch, tensor, 1);
    clq_pass(launch, place_and_step, sizeof place_and_step);
}
