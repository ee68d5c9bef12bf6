/* What acl.gemm and acl.gemmlowp share: the part of GEMMKernelInfo that says where elements lie. */
#ifndef CLQ_OPS_ACL_PRODUCT_H
#define CLQ_OPS_ACL_PRODUCT_H

#include "ops/acl/layouts.h"

enum { CLQ_NATIVE, CLQ_RESHAPED, CLQ_RESHAPED_ONLY_RHS, CLQ_MMUL };
extern const char *const clq_acl_kernels[];

/* Both operators start their operands with a and b, as CLQ_STRIDED, and their options with these.
 */
enum {
    CLQ_ACL_KERNEL,
    CLQ_ACL_M,
    CLQ_ACL_N,
    CLQ_ACL_K,
    CLQ_ACL_OUTPUT_DEPTH,
    CLQ_ACL_INPUT_AS_3D,
    CLQ_ACL_PAD_Y,
    CLQ_ACL_LHS,
    CLQ_ACL_RHS = CLQ_ACL_LHS + CLQ_BLOCK_OPTION_COUNT,
    CLQ_ACL_OPTION_COUNT = CLQ_ACL_RHS + CLQ_BLOCK_OPTION_COUNT,
};
#define CLQ_ACL_OPTIONS \
    {.name = "kernel", .kind = CLQ_WORD, .words = clq_acl_kernels}, CLQ_INTEGER_OPTION("m"), \
        CLQ_INTEGER_OPTION("n"), CLQ_INTEGER_OPTION("k"), \
        CLQ_INTEGER_OPTION("depth_output_gemm3d"), CLQ_INTEGER_OPTION("reinterpret_input_as_3d"), \
        CLQ_INTEGER_OPTION("has_pad_y"), CLQ_LHS_OPTIONS, CLQ_RHS_OPTIONS

/* The rows of a variant table. Verdicts are kept by row, so each operator needs its own. The caller
 * names "portable" unless the kernel is CLQ_MMUL. */
#define CLQ_ACL_VARIANTS \
    {.name = "arm_mmul", \
     .path = "gemm/blocks/arm_mmul.cl", \
     .needs = CLQ_ARM_MMUL, \
     .emulable = true, \
     .group_size = 16}, \
        {.name = "portable", .path = "gemm/blocks/portable.cl"}

/* Gives the operands as they would be if they were plain, and the result's shape. */
bool clq_check_acl_product(const clq_arguments *arguments, clq_matrices *matrices,
                           clq_shape *result, clq_status *status);

/* Narrows a, b and the sizes. */
void clq_narrow_acl_product(clq_arguments *arguments, clq_window *window);

bool clq_acl_writes_strided(const clq_arguments *arguments, const clq_tensor *result);

/* Goes up to where clq_begin_blocks leaves the launch. */
bool clq_begin_acl_product(clq_plan *plan, clq_arguments *arguments, const clq_tensor *result,
                           clq_launch *launch, clq_block_product *product);

/* The options of a known-answer check, with the MMUL kernels' smallest blocks. */
void clq_known_mmul_options(clq_option *options, int run, int group);

#endif
