/* What a kind of layer is given. It has up to two functions, neither of them inlined:
 *
 *     prepare_<kind>(layer, sources, constants, part)
 *     run_<kind>(layer, share)
 *
 * The first writes one part of the layer's constants, once. The second computes one share. */
#pragma once
#include "arch/cpu.h"
#include "chain/descriptor.h"
#include "common/types.h"

typedef __global const clq_descriptor *layer_row;

/* The operands that constants are made of. One that is absent reads as 0. */
typedef struct {
    __global const uchar *weights;
    long4 weight_strides; /* of [filters, height, width, channels], in bytes */
    int weight_sign_bit;  /* 128 for int8, and 0 for uint8 */
    parameter weight_zero_point, bias, scale, multiplier, shift, table;
} sources;

/* The pointers are to whole images. Those into the workspace, and the constants, are aligned to 64
 * bytes. An operand that is read in place, and a result that leaves the chain, may lie anywhere. */
typedef struct {
    __global const uchar *x, *other; /* `other` is a second operand or a residual */
    __global uchar *result;
    __global const uchar *constants;
    int first_row, end_row, first_column, end_column;
} share;
