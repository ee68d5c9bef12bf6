/* The kernels whose sums are those of x86 without VNNI. */
#include "ops/matmul/product.h"
#include "ops/matmul/weights.h"

static const clq_variant ON_X86 = {
    .name = "x86_saturating_pairs",
    .path = "accumulator/x86_saturating_pairs.cl",
    .needs = CLQ_X86_AVX2,
    .saturates = true,
    .layout = CLQ_QUADS_64,
    .details = &(const clq_cpu_kernel){{132, 256, false, NULL, NULL, 1}, {6, 512, 144 << 10, 64}},
};

static const clq_variant ANYWHERE = {
    .name = "saturating_pairs",
    .path = "accumulator/saturating_pairs.cl",
    .saturates = true,
    .layout = CLQ_COLUMNS,
    .details = &(const clq_product_kernel){4, 4, true, NULL, clq_item_per_tile, 0},
};

const clq_variant *clq_saturating_kernel(const clq_plan *plan, clq_dtype a, clq_dtype b) {
    const bool suits_x86 = clq_plan_device(plan)->features & ON_X86.needs &&
                           plan->variant->layout == ON_X86.layout && a == CLQ_UINT8 &&
                           b == CLQ_INT8;
    return suits_x86 ? &ON_X86 : &ANYWHERE;
}
