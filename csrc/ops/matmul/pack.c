/* pack gives the bytes of a layout; the caller keeps the shape and the layout beside them. */
#include "ops/common/checks.h"
#include "ops/matmul/product.h"
#include "ops/matmul/weights.h"

static bool check_pack(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *b = &arguments->operands[0];
    const int64_t layout = arguments->options[0].integer;
    if (!clq_check_axes("b", b, 2, "[..., K, N]", status)) return false;
    if (layout <= CLQ_UNPACKED || layout >= CLQ_LAYOUT_END) {
        return clq_fail(status, CLQ_VALUE_ERROR, "there is no such weight layout");
    }
    const clq_tensor packed = {.dtype = b->dtype, .shape = b->shape, .packing = (int)layout};
    results[0] = clq_vector_of(CLQ_UINT8, clq_packed_size(&packed));
    return true;
}

static bool plan_pack(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    clq_tensor *b = &arguments->operands[0];
    clq_tensor packed;
    return clq_plan_unpacked(plan, b) &&
           clq_plan_pack(plan, b, (int)arguments->options[0].integer, true, &results[0], &packed);
}

const clq_operator clq_op_pack = {
    .name = "pack",
    .operands = {{"b", CLQ_BYTES, CLQ_WEIGHTS}},
    .options = {{.name = "layout", .kind = CLQ_INTEGER}},
    .variants = &clq_product_variants,
    .check = check_pack,
    .plan = plan_pack,
};

static bool check_unpack(const clq_arguments *arguments, clq_tensor *results, clq_status *status) {
    const clq_tensor *packed = &arguments->operands[0];
    if (!packed->packing) return clq_fail(status, CLQ_TYPE_ERROR, "b must be packed weights");
    const clq_tensor transposed = clq_transposed(packed);
    results[0] = clq_tensor_of(packed->dtype, &transposed.shape);
    return true;
}

static bool plan_unpack(clq_plan *plan, clq_arguments *arguments, const clq_tensor *results) {
    return clq_plan_unpack(plan, &arguments->operands[0], &results[0]);
}

const clq_operator clq_op_unpack = {
    .name = "unpack",
    .operands = {{"b", CLQ_BYTES, CLQ_WEIGHTS}},
    .variants = &clq_only_portable,
    .check = check_unpack,
    .plan = plan_unpack,
};
