/* The 8-bit matrix product under matmul and the layers, and the table of its variants. */
#ifndef CLQ_OPS_MATMUL_PRODUCT_H
#define CLQ_OPS_MATMUL_PRODUCT_H

#include "ops/common/schedules.h"
#include "ops/conv/convolution.h"
#include "ops/epilogue/epilogue.h"
#include "ops/matmul/cores.h"

typedef struct {
    clq_tensor a;                          /* dense [..., M, K] */
    clq_tensor b;                          /* CLQ_WEIGHTS [..., K, N] */
    clq_tensor a_zero_point, b_zero_point; /* placed parameters, or absent */
    clq_shape batches;                     /* both operands' leading axes, broadcast */
    bool wraps;                            /* an overflow of int32 is no error */
    clq_output output;
    const clq_convolution *convolution; /* for implicit GEMM: if not NULL, a is its image */
} clq_product;

/* The longest run of products, each up to 255 * 255, that surely fits int32, as a power of two. */
enum { CLQ_SAFE_DEPTH = 32768 };

/* Uses the plan's variant. */
bool clq_plan_product(clq_plan *plan, clq_product *product);

/* Gives new int32 [runs, results]: the bare sums of each run of k that cannot overflow. */
bool clq_plan_sums_of_runs(clq_plan *plan, clq_product *product, clq_tensor *sums);

/* Packs b for the plan's variant, unless it is so already. */
bool clq_plan_weights(clq_plan *plan, clq_tensor *b, bool with_sums);

/* Pads a's rows of `row_size` codes, if the variant needs that. b is packed. */
bool clq_plan_aligned_rows(clq_plan *plan, clq_tensor *a, const clq_tensor *b, int64_t *row_size);

/* Adds the variant's launch, which has its PRODUCT and its EPILOGUE. */
bool clq_schedule_product(clq_plan *plan, clq_launch *launch, const clq_product *product,
                          const clq_product_size *size);

/* With one b, and one zero point for each of its columns, a's matrices are one tall matrix. */
clq_product_size clq_size_of_product(const clq_product *product);

/* Whether to read b unpacked rather than in this layout: see ops/common/skinny.h. */
bool clq_is_skinny_product(const clq_plan *plan, const clq_product *product, int layout);

/* For kernels that take the zero points off the codes before they multiply: their ZERO_POINTS, and
 * their PRODUCT and ZERO_POINTS. Signs are arguments, so that all pairings share a program. */
void clq_pass_zero_points(clq_launch *launch, const clq_tensor *a, const clq_tensor *b,
                          const clq_tensor *a_zero_point, const clq_tensor *b_zero_point);
bool clq_pass_centred_product(clq_plan *plan, clq_launch *launch, const clq_product *product,
                              const clq_stored_matrices *stored);

/* Whether the plan's variant can read the im2col matrix of a, a dense image, from the image itself.
 */
bool clq_suits_implicit_gemm(const clq_plan *plan, const clq_product *product, int64_t channels);

/* The `details` of a variant. */
typedef struct {
    int tile_rows, tile_columns;
    bool aligned_rows; /* a's rows must start on, and be readable up to, multiples of 16 bytes */
    /* What the kernel adds to a's codes to make them suit its instruction. NULL for nothing. */
    int (*a_shift)(clq_dtype a, clq_dtype b);
    clq_schedule *schedule;
    int implicit_gemm_channels; /* an image needs a multiple of this many; 0 for never */
} clq_product_kernel;

/* The `details` of a CPU's variant, which has no `schedule`. */
typedef struct {
    clq_product_kernel product;
    clq_core_kernel core;
} clq_cpu_kernel;

extern const clq_variant_table clq_product_variants;

/* ops/matmul/saturating.c: the sums of x86 without VNNI. Each neighbouring pair of raw products
 * saturates at 16 bits, and the zero points come afterwards, as in any product. Such a kernel is no
 * variant, since its bits differ, but it stands in for the plan's while a product is planned. */
const clq_variant *clq_saturating_kernel(const clq_plan *plan, clq_dtype a, clq_dtype b);

#endif
