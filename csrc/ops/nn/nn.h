/* What the operators behind clquant.nn share. docs/reference/nn.md defines their arithmetic. */
#ifndef CLQ_OPS_NN_NN_H
#define CLQ_OPS_NN_NN_H

#include "ops/chain/layer.h"

/* What can be moved bit for bit. Placement would round a float64 result. */
#define CLQ_MOVABLE (CLQ_ANY_DTYPE - CLQ_ONLY(CLQ_FLOAT64) - CLQ_BYTE_FLOATS)

/* The most 8-bit codes, less their zero point, whose sum is sure to fit int32. */
enum { CLQ_MOST_ADDENDS = 1 << 23 };

/* What, added to a code, gives its place in a table. */
static inline int32_t clq_sign_bit_of(const clq_tensor *codes) {
    return codes->dtype == CLQ_INT16 ? 0x8000 : codes->dtype == CLQ_INT8 ? 0x80 : 0;
}

/* For a kernel's CODES. int8 and uint8 share one program, and int16 has another. */
void clq_pass_codes(clq_launch *launch, const clq_tensor *codes);

/* Four neighbouring integer options, as an int4. */
void clq_pass_int4(clq_launch *launch, const clq_option *first);

/* Its method, and then an int4 and a float2. */
void clq_pass_pooling(clq_launch *launch, const clq_pooling *pool);

/* A ValueError unless the table has an entry for each code of this type. */
bool clq_check_table(const clq_tensor *table, clq_dtype codes, clq_status *status);

/* All three are dense and on the device. */
bool clq_plan_lookup(clq_plan *plan, const clq_tensor *x, const clq_tensor *table,
                     const clq_tensor *result);

/* Finishes a layer that pools x, once its descriptor has the taps, the method and its numbers.
 * `image` and `pooled` are a height, a width and the channels, and the limits are codes. */
bool clq_describe_pool(const clq_tensor *x, const int64_t image[3], const int64_t pooled[3],
                       int64_t low, int64_t high, clq_layer *layer);

/* Keeps what lies within the window of an axis that begins at `origin` in the result. */
void clq_cut_placed(clq_tensor *tensor, int axis, int64_t origin, const clq_window *window);

#endif
