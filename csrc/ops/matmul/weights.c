#include "ops/matmul/weights.h"

#include "ops/reduce/sums.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { BLOCK = 16 }; /* a work item packs BLOCK x BLOCK codes */

static const struct {
    int columns, run, depth_step;
} LAYOUTS[CLQ_LAYOUT_END] = {
    [CLQ_COLUMNS] = {1, 16, 64},
    [CLQ_PANELS_16] = {16, 1, 16},
    [CLQ_QUADS_64] = {64, 4, 64},
    [CLQ_UNPADDED] = {1, 1, 1},
};

clq_padding clq_padding_of(int layout) {
    return (clq_padding){LAYOUTS[layout].columns, LAYOUTS[layout].depth_step};
}

int clq_run_of(int layout) { return LAYOUTS[layout].run; }

int64_t clq_packed_depth(const clq_tensor *packed) {
    const int64_t depth = clq_max(clq_shape_size(&packed->shape, -2), 1);
    return clq_round_up(depth, LAYOUTS[packed->packing].depth_step);
}

static int64_t padded_columns(const clq_tensor *packed) {
    return clq_round_up(clq_shape_size(&packed->shape, -1), LAYOUTS[packed->packing].columns);
}

static int64_t batch_count(const clq_tensor *matrices) {
    return clq_shape_product(&matrices->shape, 0, matrices->shape.ndim - 2);
}

int64_t clq_packed_matrix_size(const clq_tensor *packed) {
    return clq_times(clq_packed_depth(packed), padded_columns(packed));
}

clq_tensor clq_packed_column_sums(const clq_tensor *packed) {
    const int64_t batches = batch_count(packed);
    clq_tensor sums =
        clq_vector_of(CLQ_INT32, clq_times(batches, clq_shape_size(&packed->shape, -1)));
    sums.buffer = packed->buffer;
    sums.offset = packed->offset + clq_times(batches, clq_packed_matrix_size(packed));
    return sums;
}

int64_t clq_packed_size(const clq_tensor *packed) {
    if (packed->packing == CLQ_UNPADDED) return clq_count(packed);
    const clq_tensor sums = clq_packed_column_sums(packed);
    return sums.offset - packed->offset + clq_byte_count(&sums);
}

void clq_see_through_unpadded(clq_tensor *b) {
    if (b->packing == CLQ_UNPADDED) *b = clq_reshaped(b, &b->shape);
}

static clq_launch launch_for(const char *path, const clq_tensor *packed, const clq_tensor *plain) {
    clq_launch launch = {.path = path};
    clq_define(&launch, "PANEL", LAYOUTS[packed->packing].columns);
    clq_define(&launch, "RUN", LAYOUTS[packed->packing].run);
    clq_pass_tensor(&launch, packed);
    clq_pass_tensor(&launch, plain);
    clq_pass_long(&launch, clq_shape_size(&packed->shape, -1));
    clq_pass_long(&launch, padded_columns(packed));
    clq_pass_long(&launch, clq_packed_depth(packed));
    return launch;
}

bool clq_plan_pack(clq_plan *plan, const clq_tensor *b, int layout, bool with_sums,
                   const clq_tensor *memory, clq_tensor *packed) {
    *packed = (clq_tensor){.dtype = b->dtype, .shape = b->shape, .packing = layout};
    clq_tensor bytes = memory ? *memory : clq_vector_of(CLQ_UINT8, clq_packed_size(packed));
    if (!memory && !clq_plan_allocate_derived(plan, &bytes)) return false;
    packed->buffer = bytes.buffer;
    packed->offset = bytes.offset;
    clq_see_through_unpadded(packed);
    if (!packed->packing) return clq_plan_copy(plan, b, packed);

    /* Neighbouring items take neighbouring blocks of the source. */
    const bool transposed = !clq_is_dense(b);
    const int64_t column_blocks = clq_divide_up(padded_columns(packed), BLOCK);
    const int64_t depth_blocks = clq_packed_depth(packed) / BLOCK;
    const int64_t block_rows = transposed ? column_blocks : depth_blocks;
    clq_launch launch = launch_for("matmul/pack.cl", packed, b);
    clq_define(&launch, "TRANSPOSED", transposed);
    clq_pass_long(&launch, clq_shape_size(&b->shape, -2));
    clq_pass_long(&launch, block_rows);
    const clq_tensor sums = clq_packed_column_sums(packed);
    return clq_plan_items(plan, &launch, batch_count(b) * block_rows,
                          transposed ? depth_blocks : column_blocks) &&
           (!with_sums || clq_plan_column_sums(plan, b, &sums));
}

bool clq_plan_unpack(clq_plan *plan, const clq_tensor *packed, const clq_tensor *transposed) {
    clq_tensor plain = *packed;
    clq_see_through_unpadded(&plain);
    if (!plain.packing) {
        const clq_tensor columns = clq_transposed(&plain);
        return clq_plan_copy(plan, &columns, transposed);
    }
    const clq_launch launch = launch_for("matmul/unpack.cl", packed, transposed);
    return clq_plan_items(plan, &launch, batch_count(packed) * clq_shape_size(&packed->shape, -1),
                          clq_shape_size(&packed->shape, -2));
}

bool clq_plan_unpacked(clq_plan *plan, clq_tensor *b) {
    clq_see_through_unpadded(b);
    if (!b->packing) return true;
    const clq_tensor swapped = clq_transposed(b);
    clq_tensor transposed = clq_tensor_of(b->dtype, &swapped.shape);
    if (!clq_plan_allocate_derived(plan, &transposed) || !clq_plan_unpack(plan, b, &transposed))
        return false;
    *b = clq_transposed(&transposed);
    return true;
}
