/* Float convolution by Winograd's minimal filtering. Tiles of x and the filters are transformed,
 * each place in a tile is one matrix product over the channels, and the sums are transformed back.
 */
#ifndef CLQ_OPS_CONV_WINOGRAD_H
#define CLQ_OPS_CONV_WINOGRAD_H

#include "ops/conv/convolution.h"
#include "ops/epilogue/float_epilogue.h"

/* `tile` is 2 or 4 outputs along each axis on which the filter is longer than 1, or 0 to choose. */
bool clq_check_winograd(const clq_convolution *convolution, int tile, clq_status *status);
bool clq_plan_winograd(clq_plan *plan, const clq_convolution *convolution, int tile,
                       const clq_float_output *output);

#endif
