/* Products of int16 codes, on the 8-bit units.
 *
 * A code is split into two planes, its high and its low byte, and one bit is flipped so that both
 * have the same sign. The code is then 256 * high + low, less a constant that joins its zero point.
 * The planes are rows of an 8-bit product that is twice as tall, whose epilogue puts their sums
 * together in 64 bits. Kernels for a CPU or for tensor cores split the codes as they fetch them.
 * Other variants, and rare calls, split them in a pass ahead, and finish their sums in another. */
#ifndef CLQ_OPS_MATMUL_INT16_H
#define CLQ_OPS_MATMUL_INT16_H

#include "ops/matmul/product.h"

/* As clq_plan_product, but a may be int16 if the output's sums are wide, and then b too. */
bool clq_plan_any_product(clq_plan *plan, clq_product *product);

#endif
