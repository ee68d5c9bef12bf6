#include "ops/gemm/variants.h"

#include <limits.h>

#include "ops/common/known_product.h"
#include "ops/common/tensor_cores.h"
#include "ops/operators.h"

/* Tensor cores would round float32 operands to ten bits. */
#define NVIDIA_FMA {"gemm/nvidia_fma.cl", {128, 128, 128}, clq_group_per_tile, false, true, INT_MAX}
#define CPU_BLOCKS {"gemm/cpu_blocks.cl", {258, 256, 1}, clq_squares_on_cores, false, false, 256}
#define TILED {"gemm/portable_tiled.cl", {64, 64, 256}, clq_group_per_tile, false, false, INT_MAX}

static const clq_variant VARIANTS[] = {
    {
        .name = "nvidia_hopper",
        .needs = CLQ_NVIDIA_WGMMA,
        .group_size = 640,
        .details =
            (const clq_gemm_kernel[]){
                NVIDIA_FMA,
                {"gemm/nvidia_wgmma.cl", {0}, clq_hopper_halves, false, true, 0},
            },
    },
    {
        .name = "nvidia_ampere",
        .needs = CLQ_NVIDIA_MMA,
        .group_size = 256,
        .details =
            (const clq_gemm_kernel[]){
                NVIDIA_FMA,
                {"gemm/nvidia_mma.cl", {128, 128, 256}, clq_group_per_tile, true, true, 0},
            },
    },
    {
        .name = "cpu_blocks",
        .needs = CLQ_HOST_MEMORY,
        .details = (const clq_gemm_kernel[]){CPU_BLOCKS, CPU_BLOCKS},
    },
    {
        .name = "portable_tiled",
        .for_gpus = true,
        .group_size = 256,
        .details = (const clq_gemm_kernel[]){TILED, TILED},
    },
    {.name = "portable", .details = (const clq_gemm_kernel[2]){{0}}},
};

static bool knows(clq_context *context, const clq_variant *variant, clq_dtype dtype,
                  clq_status *status) {
    clq_call call = {.op = clq_operator_named("gemm"), .unchecked_variant = variant};
    call.arguments.options[0].floating = 1; /* alpha */
    return clq_check_known_product(&call, context, dtype, CLQ_KNOWN_COLUMNS, CLQ_KNOWN_DEPTH,
                                   status);
}

static bool known_answer(clq_context *context, const clq_variant *variant, clq_status *status) {
    const clq_gemm_kernel *kernels = variant->details;
    const bool one_kernel = kernels[0].schedule == clq_squares_on_cores;
    return knows(context, variant, CLQ_FLOAT32, status) &&
           (one_kernel || knows(context, variant, CLQ_FLOAT16, status));
}

const clq_variant_table clq_gemm_variants = {VARIANTS, CLQ_COUNT(VARIANTS), known_answer};
