/* The operands of an emulated product. Each lies in panels of a few lines. For each k, a panel has
 * a word for each of its lines, and then a float for each.
 *
 * For a tensor core, the word is the element taken apart, with its exponent on top: so one addition
 * gives a product's exponent. The float is its value, or NaN if products of it might leave
 * float32's range. The FP4 instruction's words are those of the elements' scales.
 *
 * For exact sums, the float is the element as a whole number, and the word is its low limb. */
#pragma once

/* As in csrc/ops/gemm/rule.h. */
enum { EXACT, ALIGNED, ALIGNED_MX, WIDENED_FP8, BLOCKS_OF_FP4, CDNA3, CDNA3_FP8 };

#define POINT 10 /* a word's significand has this many bits of fraction */
#define SIGNIFICAND 0x7ff
#define NEGATIVE 0x800
#define NOT_FINITE 0x1000 /* NaN if the significand is 0 */
#define EXPONENT_SHIFT 16
#define EXPONENT_OF_ZERO (-8000)

#define FETCHED_AHEAD 32 /* of k. The panels are followed by room for it */

#define LIMB_BITS 23
#define LIMB ((float)(1 << LIMB_BITS))
