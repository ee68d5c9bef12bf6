/* The variants of the matrix product. */
#include "ops/common/checks.h"
#include "ops/common/tensor_cores.h"
#include "ops/matmul/linear_arguments.h"
#include "ops/matmul/product.h"
#include "ops/matmul/weights.h"
#include "ops/operators.h"
#include "plan/call.h"

static int to_signed(clq_dtype a, clq_dtype b) {
    (void)b;
    return a == CLQ_UINT8 ? -128 : 0;
}

static int to_the_other_sign(clq_dtype a, clq_dtype b) {
    if (a != b) return 0;
    return a == CLQ_UINT8 ? -128 : 128;
}

static int to_the_same_sign(clq_dtype a, clq_dtype b) {
    if (a == b) return 0;
    return a == CLQ_UINT8 ? -128 : 128;
}

static const clq_variant VARIANTS[] = {
    {
        .name = "nvidia_wgmma",
        .path = "matmul/nvidia_wgmma.cl",
        .needs = CLQ_NVIDIA_WGMMA,
        .group_size = 640,
        .layout = CLQ_COLUMNS,
        .details = &(const clq_product_kernel){0, 0, true, NULL, clq_hopper_codes, 16},
    },
    {
        .name = "nvidia_mma",
        .path = "matmul/nvidia_mma.cl",
        .needs = CLQ_NVIDIA_MMA,
        .group_size = 256,
        .layout = CLQ_COLUMNS,
        .details = &(const clq_product_kernel){128, 128, true, NULL, clq_ampere_codes, 0},
    },
    {
        .name = "nvidia_dp4a",
        .path = "matmul/nvidia_dp4a.cl",
        .needs = CLQ_NVIDIA_DP4A,
        .emulable = true,
        .group_size = 256,
        .layout = CLQ_COLUMNS,
        .details = &(const clq_product_kernel){128, 128, true, NULL, clq_group_per_tile, 0},
    },
    {
        .name = "x86_amx",
        .path = "matmul/x86_amx.cl",
        .needs = CLQ_X86_AMX,
        .emulable = true,
        .layout = CLQ_QUADS_64,
        .details = &(const clq_cpu_kernel){{256, 1024, false, NULL, NULL, 1},
                                           {32, 32768, 1088 << 10, 768}},
    },
    {
        .name = "x86_avx512_vnni",
        .path = "matmul/x86_avx512_vnni.cl",
        .needs = CLQ_X86_AVX512_VNNI,
        .emulable = true,
        .layout = CLQ_QUADS_64,
        .details = &(const clq_cpu_kernel){{264, 1024, false, to_the_other_sign, NULL, 1},
                                           {6, 32768, 576 << 10, 64}},
    },
    {
        .name = "x86_avx_vnni",
        .path = "matmul/x86_avx_vnni.cl",
        .needs = CLQ_X86_AVX_VNNI,
        .layout = CLQ_QUADS_64,
        .details = &(const clq_cpu_kernel){{132, 256, false, to_the_other_sign, NULL, 1},
                                           {6, 512, 144 << 10, 64}},
    },
    {
        .name = "x86_avx512",
        .path = "matmul/x86_avx512.cl",
        .needs = CLQ_X86_AVX512,
        .layout = CLQ_QUADS_64,
        .details =
            &(const clq_cpu_kernel){{128, 1024, false, to_signed, NULL, 1}, {4, 64, 104 << 10, 40}},
    },
    {
        .name = "x86_avx2",
        .path = "matmul/x86_avx2.cl",
        .needs = CLQ_X86_AVX2,
        .layout = CLQ_QUADS_64,
        .details =
            &(const clq_cpu_kernel){{128, 1024, false, to_signed, NULL, 1}, {4, 64, 104 << 10, 32}},
    },
    {
        .name = "aarch64_sdot",
        .path = "matmul/aarch64_sdot.cl",
        .needs = CLQ_AARCH64_SDOT,
        .emulable = true,
        .untried = true,
        .layout = CLQ_QUADS_64,
        .details = &(const clq_cpu_kernel){{128, 256, false, to_the_same_sign, NULL, 1},
                                           {4, 256, 120 << 10, 32}},
    },
    {
        .name = "intel_dpas_16",
        .path = "matmul/intel_dpas_16.cl",
        .needs = CLQ_INTEL_DPAS_16,
        .emulable = true,
        .untried = true,
        .group_size = 64,
        .layout = CLQ_COLUMNS,
        .details = &(const clq_product_kernel){64, 64, true, NULL, clq_group_per_tile, 0},
    },
    {
        .name = "intel_dpas_8",
        .path = "matmul/intel_dpas_8.cl",
        .needs = CLQ_INTEL_DPAS_8,
        .emulable = true,
        .untried = true,
        .group_size = 32,
        .layout = CLQ_COLUMNS,
        .details = &(const clq_product_kernel){64, 32, true, NULL, clq_group_per_tile, 0},
    },
    {
        .name = "amd_sdot4",
        .path = "matmul/amd_sdot4.cl",
        .needs = CLQ_AMD_SDOT4,
        .emulable = true,
        .untried = true,
        .group_size = 256,
        .layout = CLQ_COLUMNS,
        /* With 128 columns, its registers leave gfx9 room for only one wave. */
        .details =
            &(const clq_product_kernel){128, 64, true, to_the_same_sign, clq_group_per_tile, 0},
    },
    {
        .name = "arm_mmul",
        .path = "matmul/arm_mmul.cl",
        .needs = CLQ_ARM_MMUL,
        .emulable = true,
        .untried = true,
        .group_size = 64,
        .layout = CLQ_COLUMNS,
        .details =
            &(const clq_product_kernel){32, 32, true, to_the_same_sign, clq_group_per_tile, 0},
    },
    {
        .name = "arm_dot8_acc",
        .path = "matmul/arm_dot8_acc.cl",
        .needs = CLQ_ARM_DOT8_ACC,
        .emulable = true,
        .untried = true,
        .layout = CLQ_COLUMNS,
        .details = &(const clq_product_kernel){4, 4, true, to_the_same_sign, clq_item_per_tile, 0},
    },
    {
        .name = "arm_dot8",
        .path = "matmul/arm_dot8.cl",
        .needs = CLQ_ARM_DOT8,
        .emulable = true,
        .untried = true,
        .layout = CLQ_COLUMNS,
        .details = &(const clq_product_kernel){4, 4, true, to_the_same_sign, clq_item_per_tile, 0},
    },
    {
        .name = "khr_dot",
        .path = "matmul/khr_dot.cl",
        .needs = CLQ_KHR_DOT,
        .emulable = true,
        .untried = true,
        .for_gpus = true,
        .opencl_c_3 = true,
        .group_size = 256,
        .layout = CLQ_COLUMNS,
        .details =
            &(const clq_product_kernel){64, 64, true, to_the_same_sign, clq_group_per_tile, 0},
    },
    {
        .name = "portable_tiled",
        .path = "matmul/portable_tiled.cl",
        .for_gpus = true,
        .group_size = 256,
        .layout = CLQ_COLUMNS,
        .details = &(const clq_product_kernel){64, 64, true, NULL, clq_group_per_tile, 0},
    },
    {
        .name = "portable",
        .path = "matmul/portable.cl",
        .layout = CLQ_PANELS_16,
        .details = &(const clq_product_kernel){4, 16, false, NULL, clq_item_per_tile, 0},
    },
};

static int code_of(int8_t byte, clq_dtype dtype) {
    return dtype == CLQ_INT8 ? byte : (uint8_t)byte;
}

/* Ragged in every direction, and several of any instruction deep. */
static bool solves_case(clq_context *context, const clq_variant *variant, clq_dtype a_type,
                        clq_dtype b_type, clq_status *status) {
    enum { ROWS = 70, COLUMNS = 41, DEPTH = 160 };
    int8_t codes[(ROWS + COLUMNS) * DEPTH];
    int32_t expected[ROWS][COLUMNS] = {{0}};
    int8_t *a = codes;
    int8_t *b = codes + (ptrdiff_t)ROWS * DEPTH;
    clq_fill_with_pattern(codes, CLQ_COUNT(codes));
    for (int m = 0; m < ROWS; m++) {
        for (int k = 0; k < DEPTH; k++) {
            const int factor = code_of(a[m * DEPTH + k], a_type);
            for (int n = 0; n < COLUMNS; n++)
                expected[m][n] += factor * code_of(b[k * COLUMNS + n], b_type);
        }
    }
    clq_call call = {.op = clq_operator_named("matmul"), .unchecked_variant = variant};
    call.arguments.operands[0] = clq_tensor_of(a_type, &(clq_shape){2, {ROWS, DEPTH}});
    call.arguments.operands[1] = clq_tensor_of(b_type, &(clq_shape){2, {DEPTH, COLUMNS}});
    call.arguments.operands[0].host = (char *)a;
    call.arguments.operands[1].host = (char *)b;
    return clq_call_expect(&call, context, &expected[0][0], status);
}

/* Tensor cores run a `linear` of few rows on grouped/nvidia_gemv.h. Each row's amax is 127, so its
 * values are their own codes. */
static bool solves_layer(clq_context *context, const clq_variant *variant, clq_status *status) {
    enum { M = 3, N = 41, K = 168 };
    int8_t codes[(N + M) * K];
    float x[M][K], expected[M][N] = {{0}}, one = 1;
    clq_fill_with_pattern(codes, CLQ_COUNT(codes));
    for (int m = 0; m < M; m++) {
        for (int k = 0; k < K; k++) {
            x[m][k] = k == m ? 127 : (float)clq_max(codes[(N + m) * K + k], -127);
            for (int n = 0; n < N; n++) expected[m][n] += x[m][k] * (float)codes[k * N + n];
        }
    }
    clq_call call = {.op = clq_operator_named("linear"), .unchecked_variant = variant};
    clq_tensor *operands = call.arguments.operands;
    operands[CLQ_LINEAR_X] = clq_tensor_of(CLQ_FLOAT32, &(clq_shape){2, {M, K}});
    operands[CLQ_LINEAR_X].host = (char *)x;
    operands[CLQ_LINEAR_WEIGHTS] = clq_tensor_of(CLQ_INT8, &(clq_shape){2, {K, N}});
    operands[CLQ_LINEAR_WEIGHTS].host = (char *)codes;
    operands[CLQ_LINEAR_STAGE + CLQ_STAGE_SCALE] =
        (clq_tensor){.dtype = CLQ_FLOAT32, .host = (char *)&one};
    call.arguments.options[CLQ_LINEAR_STAGE_OPTIONS] =
        (clq_option){.given = true, .integer = CLQ_FLOAT32};
    return clq_call_expect(&call, context, expected, status);
}

/* The first case has mixed signs, since older NVIDIA drivers lack wgmma for that pairing alone. */
static bool known_answer(clq_context *context, const clq_variant *variant, clq_status *status) {
    if (!solves_case(context, variant, CLQ_INT8, CLQ_UINT8, status)) return false;
    if (variant->needs & (CLQ_NVIDIA_MMA | CLQ_NVIDIA_WGMMA))
        return solves_layer(context, variant, status);
    return !variant->untried || (solves_case(context, variant, CLQ_UINT8, CLQ_INT8, status) &&
                                 solves_case(context, variant, CLQ_INT8, CLQ_INT8, status) &&
                                 solves_case(context, variant, CLQ_UINT8, CLQ_UINT8, status));
}

const clq_variant_table clq_product_variants = {VARIANTS, CLQ_COUNT(VARIANTS), known_answer};
