#include "ops/matmul/product.h"

#include "ops/common/skinny.h"
#include "ops/epilogue/requantize.h"
#include "ops/matmul/weights.h"
#include "ops/reduce/sums.h"
#include "plan/copy.h"
#include "plan/segments.h"

enum { ROW_ALIGNMENT = 16 };

/* The greatest |code - zero point|. */
static int64_t reach(clq_dtype dtype, const clq_tensor *zero_point) {
    if (zero_point->buffer) return 255;
    const uint64_t bits = zero_point->host ? clq_scalar_bits(zero_point) : 0;
    const int64_t above_least = (int64_t)(dtype == CLQ_INT8 ? bits ^ 0x80U : bits);
    return clq_max(above_least, 255 - above_least);
}

static bool may_overflow(const clq_product *product) {
    const int64_t largest_term = reach(product->a.dtype, &product->a_zero_point) *
                                 reach(product->b.dtype, &product->b_zero_point);
    return clq_shape_size(&product->a.shape, -1) * largest_term > INT32_MAX;
}

bool clq_plan_weights(clq_plan *plan, clq_tensor *b, bool with_sums) {
    if (b->packing == plan->variant->layout) return true;
    clq_tensor plain = *b;
    return clq_plan_unpacked(plan, &plain) &&
           clq_plan_pack(plan, &plain, plan->variant->layout, with_sums, NULL, b);
}

/* The new rows are as long as b's columns, which they may not exceed. */
bool clq_plan_aligned_rows(clq_plan *plan, clq_tensor *a, const clq_tensor *b, int64_t *row_size) {
    const clq_product_kernel *kernel = plan->variant->details;
    if (!kernel->aligned_rows ||
        (*row_size > 0 && *row_size % ROW_ALIGNMENT == 0 && clq_is_aligned(a, ROW_ALIGNMENT))) {
        return true;
    }
    const int64_t code_size = (int64_t)clq_item_size(a);
    const int64_t rows = clq_shape_product(&a->shape, 0, a->shape.ndim - 1),
                  length = clq_packed_depth(b);
    clq_launch launch = {.path = "matmul/pad_rows.cl"};
    clq_pass_bytes(&launch, a);
    *a = clq_tensor_of(a->dtype, &(clq_shape){2, {rows, length}});
    if (!clq_plan_allocate(plan, a)) return false;
    clq_pass_bytes(&launch, a);
    clq_pass_long(&launch, *row_size * code_size);
    *row_size = length;
    return clq_plan_vectors(plan, &launch, rows, length * code_size);
}

static bool plan_zero_points(clq_plan *plan, const clq_product *product,
                             const clq_product_size *size, clq_offsets *offsets) {
    const clq_shape b_zero_point_batches = clq_shape_without_last(&product->b_zero_point.shape, 1);
    const bool per_batch = clq_shape_count(&b_zero_point_batches) > 1;
    const clq_shape columns =
        clq_shape_with(per_batch ? &product->batches : &b_zero_point_batches, size->columns);
    offsets->a_zero_point = product->a_zero_point;
    offsets->b_zero_point = product->b_zero_point;
    offsets->b_zero_point_batch_step = per_batch ? size->columns : 0;
    if (!clq_plan_parameter(plan, &offsets->a_zero_point, &product->output.rows) ||
        !clq_plan_parameter(plan, &offsets->b_zero_point, &columns)) {
        return false;
    }
    if (!clq_is_nonzero(&product->b_zero_point)) return true;
    const clq_shape a_rows = clq_shape_without_last(&product->a.shape, 1);
    offsets->row_sums = clq_tensor_of(CLQ_INT32, &a_rows);
    return clq_plan_allocate(plan, &offsets->row_sums) &&
           clq_plan_row_sums(plan, &product->a, &offsets->row_sums);
}

bool clq_suits_implicit_gemm(const clq_plan *plan, const clq_product *product, int64_t channels) {
    const int step = ((const clq_product_kernel *)plan->variant->details)->implicit_gemm_channels;
    return step && channels > 0 && channels % step == 0 && !clq_is_nonzero(&product->b_zero_point);
}

static void pass_source(clq_launch *launch, const clq_product *product) {
    clq_pass_image(launch,
                   product->convolution ? product->convolution : &(const clq_convolution){0});
    clq_pass_parameter(launch, &product->a_zero_point, 0);
    clq_pass_long(launch, clq_byte_count(&product->a));
}

static clq_matrices matrices_of(const clq_product *product) {
    const clq_shape im2col = {2,
                              {clq_shape_count(&product->output.rows), product->b.shape.size[0]}};
    const clq_tensor a =
        product->convolution ? clq_tensor_of(product->a.dtype, &im2col) : product->a;
    return clq_matrices_of(&a, &product->b);
}

clq_product_size clq_size_of_product(const clq_product *product) {
    const clq_matrices matrices = matrices_of(product);
    const clq_shape zero_point_batches = clq_shape_without_last(&product->b_zero_point.shape, 1);
    clq_product_size size = clq_product_size_of(
        &matrices, clq_shape_count(&zero_point_batches) == 1, &product->output.result);
    size.implicit_gemm = product->convolution != NULL;
    return size;
}

void clq_pass_zero_points(clq_launch *launch, const clq_tensor *a, const clq_tensor *b,
                          const clq_tensor *a_zero_point, const clq_tensor *b_zero_point) {
    const int32_t flips[2] = {a->dtype == CLQ_INT8 ? 0x80 : 0, b->dtype == CLQ_INT8 ? 0x80 : 0};
    clq_pass_parameter(launch, a_zero_point, 0);
    clq_pass_parameter(launch, b_zero_point, 0);
    clq_pass(launch, flips, sizeof flips);
}

bool clq_pass_centred_product(clq_plan *plan, clq_launch *launch, const clq_product *product,
                              const clq_stored_matrices *stored) {
    clq_matrices matrices = matrices_of(product);
    matrices.a.dtype = matrices.b.dtype = CLQ_UINT8;
    const clq_product_size size = clq_size_of_product(product);
    const clq_shape columns = clq_shape_with(&product->batches, size.columns);
    clq_tensor a_zero = product->a_zero_point, b_zero = product->b_zero_point;
    if (!clq_plan_parameter(plan, &a_zero, &product->output.rows) ||
        !clq_plan_parameter(plan, &b_zero, &columns) ||
        !clq_pass_product(plan, launch, &matrices, &size, stored) ||
        !clq_plan_epilogue(plan, launch, &product->output, NULL)) {
        return false;
    }
    clq_pass_zero_points(launch, &product->a, &product->b, &a_zero, &b_zero);
    return true;
}

bool clq_is_skinny_product(const clq_plan *plan, const clq_product *product, int layout) {
    const clq_product_size size = clq_size_of_product(product);
    return !product->b.packing && clq_are_skinny_codes(plan, &size, clq_padding_of(layout));
}

static bool plan_skinny(clq_plan *plan, const clq_product *product) {
    const clq_product_size size = clq_size_of_product(product);
    clq_tensor b = product->b;
    const clq_tensor columns = clq_transposed(&b);
    /* A dot product ends in a sum of its lanes, which only a few long ones repay. */
    const bool along_k =
        clq_is_dense(&columns) && size.depth >= 16 && (size.rows == 1 || size.columns <= 4);
    clq_launch launch = {.path = "matmul/skinny.cl"};
    clq_define(&launch, "ALONG_K", along_k);
    clq_stored_matrices stored;
    return clq_begin_skinny(plan, &launch, &size, &product->a, &b, along_k, &stored) &&
           clq_pass_centred_product(plan, &launch, product, &stored) &&
           clq_plan_skinny(plan, &launch, &size);
}

bool clq_schedule_product(clq_plan *plan, clq_launch *launch, const clq_product *product,
                          const clq_product_size *size) {
    const clq_product_kernel *kernel = plan->variant->details;
    const clq_tiling tile = {kernel->tile_rows, kernel->tile_columns, plan->variant->group_size};
    /* A CPU's kernel is one program for both kinds of a. */
    if (size->implicit_gemm || !kernel->schedule) pass_source(launch, product);
    if (kernel->schedule) return kernel->schedule(plan, launch, &tile, size);
    const clq_cpu_kernel *on_a_cpu = plan->variant->details;
    return clq_blocks_on_cores(plan, launch, &tile, &on_a_cpu->core, size);
}

static bool plan_on_variant(clq_plan *plan, const clq_product *product) {
    const clq_product_kernel *kernel = plan->variant->details;
    clq_tensor a = product->a;
    clq_tensor b = product->b;
    const clq_matrices matrices = matrices_of(product);
    const clq_product_size size = clq_size_of_product(product);
    clq_offsets offsets = {.depth = size.depth,
                           .a_shift = kernel->a_shift ? kernel->a_shift(a.dtype, b.dtype) : 0};
    const bool needs_column_sums = offsets.a_shift != 0 || clq_is_nonzero(&product->a_zero_point);
    int64_t a_row_size = clq_shape_size(&a.shape, -1);
    if (!clq_plan_weights(plan, &b, needs_column_sums) ||
        !plan_zero_points(plan, product, &size, &offsets) ||
        !clq_plan_aligned_rows(plan, &a, &b, &a_row_size)) {
        return false;
    }
    if (needs_column_sums) offsets.column_sums = clq_packed_column_sums(&b);

    clq_launch launch = clq_variant_launch(plan, plan->variant);
    const clq_stored_matrices stored = {&a, &b, a_row_size, clq_packed_depth(&b),
                                        clq_packed_matrix_size(&b)};
    const bool has_offsets = needs_column_sums || clq_is_given(&offsets.row_sums);
    return clq_pass_product(plan, &launch, &matrices, &size, &stored) &&
           clq_plan_epilogue(plan, &launch, &product->output, has_offsets ? &offsets : NULL) &&
           clq_schedule_product(plan, &launch, product, &size);
}

static bool plan_wrapping(clq_plan *plan, const clq_product *product) {
    return !plan->variant->saturates && clq_is_skinny_product(plan, product, plan->variant->layout)
               ? plan_skinny(plan, product)
               : plan_on_variant(plan, product);
}

/* `count` runs of `length` values of k from `first`, as a new leading batch axis. */
static clq_tensor runs_of(const clq_tensor *matrices, int depth_axis, const clq_shape *batches,
                          int64_t first, int64_t length, int64_t count) {
    clq_tensor view = *matrices;
    while (view.shape.ndim < batches->ndim + 2) view = clq_with_axis(&view, 0, 1, 0);
    const int axis = view.shape.ndim + depth_axis;
    view.offset += first * view.stride[axis];
    view.shape.size[axis] = length;
    return clq_with_axis(&view, 0, count, length * view.stride[axis]);
}

static bool plan_runs(clq_plan *plan, const clq_product *whole, int64_t first, int64_t length,
                      int64_t count, const clq_tensor *partials) {
    if (length == 0 || count == 0) return true;
    clq_product runs = {
        .a = runs_of(&whole->a, -1, &whole->batches, first, length, count),
        .b = runs_of(&whole->b, -2, &whole->batches, first, length, count),
        .a_zero_point = whole->a_zero_point,
        .b_zero_point = whole->b_zero_point,
        .batches = {1, {count}},
        .output = {.result = *partials, .columns = whole->output.columns},
    };
    for (int axis = 0; axis < whole->batches.ndim; axis++) {
        runs.batches = clq_shape_with(&runs.batches, whole->batches.size[axis]);
    }
    runs.output.rows = clq_shape_with(&runs.batches, clq_shape_size(&whole->a.shape, -2));
    runs.output.result.offset += first / CLQ_SAFE_DEPTH * partials->stride[0];
    return clq_check_product_size(clq_shape_count(&runs.output.rows),
                                  clq_times(clq_shape_count(&runs.batches), runs.output.columns),
                                  length, plan->status) &&
           clq_plan_dense(plan, &runs.a, runs.a.dtype) && clq_plan_matrices(plan, &runs.b) &&
           plan_wrapping(plan, &runs);
}

bool clq_plan_sums_of_runs(clq_plan *plan, clq_product *product, clq_tensor *sums) {
    const int64_t depth = clq_shape_size(&product->a.shape, -1), tail = depth % CLQ_SAFE_DEPTH;
    const int64_t runs = clq_max(clq_divide_up(depth, CLQ_SAFE_DEPTH), 1);
    const clq_output *output = &product->output;
    *sums = clq_tensor_of(
        CLQ_INT32, &(clq_shape){2, {runs, clq_shape_count(&output->rows) * output->columns}});
    if (!clq_plan_allocate(plan, sums)) return false;
    if (runs > 1) {
        return clq_plan_unpacked(plan, &product->b) &&
               plan_runs(plan, product, 0, CLQ_SAFE_DEPTH, depth / CLQ_SAFE_DEPTH, sums) &&
               plan_runs(plan, product, depth - tail, tail, 1, sums);
    }
    clq_product whole = *product;
    whole.output = (clq_output){.result = *sums, .rows = output->rows, .columns = output->columns};
    return plan_wrapping(plan, &whole);
}

/* Multiplies runs that cannot overflow, on the same fast kernel, and adds them up in 64 bits. */
static bool plan_checked(clq_plan *plan, clq_product *product) {
    const int64_t outputs = clq_count(&product->output.result);
    clq_tensor of_runs, sums = clq_vector_of(CLQ_INT32, outputs);
    if (!clq_plan_sums_of_runs(plan, product, &of_runs)) return false;
    const clq_partials partials = {of_runs, of_runs.shape.size[0], outputs, 1};
    return clq_plan_allocate(plan, &sums) &&
           clq_plan_totals(plan, &partials, 1,
                           "a sum of products does not fit int32. Split K, or let matmul wrap "
                           "with accumulator=clq.Accumulator(32, \"wrap\")",
                           &sums) &&
           clq_plan_requantize(plan, &sums, &product->output);
}

bool clq_plan_product(clq_plan *plan, clq_product *product) {
    clq_see_through_unpadded(&product->b);
    const bool checked = !product->wraps && may_overflow(product);
    return checked ? plan_checked(plan, product) : plan_wrapping(plan, product);
}
