#include "ops/acl/product.h"

#include <inttypes.h>

#include "ops/common/known_product.h"
#include "plan/copy.h"

enum { A, B };

const char *const clq_acl_kernels[] = {"native", "reshaped", "reshaped_only_rhs", "mmul", NULL};

typedef struct {
    int64_t kernel, m, n, k, output_depth;
    bool a_in_planes, a_reshaped, b_reshaped, padded;
    clq_reshaping lhs, rhs;
} description;

static description description_of(const clq_option *options) {
    const int64_t kernel = options[CLQ_ACL_KERNEL].integer;
    return (description){
        .kernel = kernel,
        .m = options[CLQ_ACL_M].integer,
        .n = options[CLQ_ACL_N].integer,
        .k = options[CLQ_ACL_K].integer,
        .output_depth = options[CLQ_ACL_OUTPUT_DEPTH].integer,
        .a_in_planes = options[CLQ_ACL_INPUT_AS_3D].integer != 0,
        .a_reshaped = kernel == CLQ_RESHAPED,
        .b_reshaped = kernel != CLQ_NATIVE,
        .padded = options[CLQ_ACL_PAD_Y].integer != 0,
        .lhs = clq_reshaping_of(CLQ_LHS, &options[CLQ_ACL_LHS]),
        .rhs = clq_reshaping_of(CLQ_RHS, &options[CLQ_ACL_RHS]),
    };
}

static int axes_of_a(const description *info) { return info->a_in_planes ? 3 : 2; }
static int axes_of_result(const description *info) { return info->output_depth ? 3 : 2; }

static clq_tensor plain_form(const clq_tensor *stored, int axes, int64_t rows, int64_t columns) {
    clq_shape shape = clq_shape_without_last(&stored->shape, axes);
    shape = clq_shape_with(&shape, rows);
    shape = clq_shape_with(&shape, columns);
    return clq_tensor_of(stored->dtype, &shape);
}

static clq_matrices matrices_of(const description *info, const clq_tensor *operands) {
    const clq_tensor a = plain_form(&operands[A], axes_of_a(info), info->m, info->k);
    const clq_tensor b = plain_form(&operands[B], 2, info->k, info->n);
    return clq_matrices_of(&a, &b);
}

static bool check_mmul_blocks(const description *info, bool floats, clq_status *status) {
    const clq_reshaping *rhs = &info->rhs;
    const int64_t m0 = info->lhs.lines, n0 = rhs->lines;
    if (floats) {
        return clq_check_rule(rhs->run == 1, "rhs_info.k0", "1 for the float mmul kernel", rhs->run,
                              status) &&
               clq_check_rule(rhs->group == 4, "rhs_info.h0", "4 for the float mmul kernel",
                              rhs->group, status) &&
               (rhs->interleaved ||
                clq_fail(status, CLQ_VALUE_ERROR,
                         "rhs_info.interleave must be True for the float mmul kernel"));
    }
    return clq_check_rule(rhs->run == 4, "rhs_info.k0", "4 for the 8-bit mmul kernel", rhs->run,
                          status) &&
           clq_check_rule(m0 == 1 || m0 == 2 || m0 == 4, "lhs_info.m0",
                          "1, 2 or 4 for the 8-bit mmul kernel", m0, status) &&
           clq_check_rule(n0 == 1 || n0 == 4 || n0 == 8, "rhs_info.n0",
                          "1, 4 or 8 for the 8-bit mmul kernel", n0, status);
}

static bool check_blocks(const description *info, const clq_arguments *arguments,
                         clq_status *status) {
    const bool same_runs = info->lhs.run == info->rhs.run;
    const bool lhs_run_unset = info->lhs.run == 1 && !info->a_reshaped;
    return clq_check_blocks(CLQ_LHS, &arguments->options[CLQ_ACL_LHS], info->a_reshaped, status) &&
           clq_check_blocks(CLQ_RHS, &arguments->options[CLQ_ACL_RHS], info->b_reshaped, status) &&
           (info->kernel != CLQ_MMUL ||
            check_mmul_blocks(info, clq_dtypes[arguments->operands[A].dtype].kind == 'f',
                              status)) &&
           clq_check_rule(same_runs || lhs_run_unset, "lhs_info.k0", "equal to rhs_info.k0",
                          info->lhs.run, status);
}

static bool check_planes(const description *info, clq_status *status) {
    if (info->a_in_planes && info->a_reshaped) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "reinterpret_input_as_3d does not apply to a reshaped a, which has no "
                        "planes. Give it to the reshape instead");
    }
    if (info->padded && !info->a_in_planes && !info->output_depth) {
        return clq_fail(status, CLQ_VALUE_ERROR,
                        "has_pad_y is for padding between planes, and without "
                        "reinterpret_input_as_3d or depth_output_gemm3d there are none");
    }
    const int64_t depth = info->output_depth;
    return clq_check_rule(depth == 0 || (depth > 0 && info->m % depth == 0), "depth_output_gemm3d",
                          "0, or a divisor of m", depth, status);
}

static bool check_stored_shape(const char *name, const clq_tensor *operand,
                               const clq_shape *expected, bool reshaped, const description *info,
                               clq_status *status) {
    if (operand->shape.ndim >= 2 && clq_shape_size(&operand->shape, -2) == expected->size[0] &&
        clq_shape_size(&operand->shape, -1) == expected->size[1]) {
        return true;
    }
    return clq_fail(status, CLQ_VALUE_ERROR,
                    "%s must end in shape %s for m = %" PRId64 ", n = %" PRId64 " and k = %" PRId64
                    ", but has shape %s. This kernel takes it %s",
                    name, clq_shape_text(expected).text, info->m, info->n, info->k,
                    clq_shape_text(&operand->shape).text,
                    reshaped ? "reshaped, by the same info" : "as a plain matrix");
}

static bool check_shapes(const description *info, const clq_tensor *operands, clq_status *status) {
    const clq_shape *a = &operands[A].shape;
    const clq_shape a_matrix = info->a_reshaped ? clq_reshaped_shape(&info->lhs, info->m, info->k)
                                                : (clq_shape){2, {info->m, info->k}};
    const clq_shape b_matrix = info->b_reshaped ? clq_reshaped_shape(&info->rhs, info->n, info->k)
                                                : (clq_shape){2, {info->k, info->n}};
    if (!check_stored_shape("b", &operands[B], &b_matrix, info->b_reshaped, info, status))
        return false;
    if (!info->a_in_planes)
        return check_stored_shape("a", &operands[A], &a_matrix, info->a_reshaped, info, status);
    return (a->ndim >= 3 && clq_shape_product(a, a->ndim - 3, a->ndim - 1) == info->m &&
            clq_shape_size(a, -1) == info->k) ||
           clq_fail(
               status, CLQ_VALUE_ERROR,
               "with reinterpret_input_as_3d, a must be [..., D, H, K] with D * H = m = %" PRId64
               " and K = k = %" PRId64 ", but has shape %s",
               info->m, info->k, clq_shape_text(a).text);
}

bool clq_check_acl_product(const clq_arguments *arguments, clq_matrices *matrices,
                           clq_shape *result, clq_status *status) {
    const description info = description_of(arguments->options);
    if (!clq_check_rule(info.m >= 0, "m", "0 or more", info.m, status) ||
        !clq_check_rule(info.n >= 0, "n", "0 or more", info.n, status) ||
        !clq_check_rule(info.k >= 0, "k", "0 or more", info.k, status) ||
        !clq_check_product_size(info.m, info.n, info.k, status) ||
        !check_blocks(&info, arguments, status) || !check_planes(&info, status) ||
        !check_shapes(&info, arguments->operands, status)) {
        return false;
    }
    *matrices = matrices_of(&info, arguments->operands);
    if (!clq_check_matrices(&matrices->a, &matrices->b, result, status)) return false;
    if (!info.output_depth) return true;
    *result = clq_shape_with(&matrices->batches, info.output_depth);
    *result = clq_shape_with(result, info.m / info.output_depth);
    *result = clq_shape_with(result, info.n);
    return true;
}

/* Widens the window to whole panels of `panel` lines, and cuts the operand, which has one index of
 * `axis` for each panel. An index of the window is `lines` lines. */
static void narrow_lines(clq_tensor *operand, int axis, int64_t panel, clq_window *window,
                         int window_axis, int64_t lines) {
    clq_window_align(window, window_axis, panel);
    clq_cut(operand, axis, clq_window_start(window, window_axis) * lines / panel,
            clq_divide_up(clq_window_stop(window, window_axis) * lines, panel));
}

void clq_narrow_acl_product(clq_arguments *arguments, clq_window *window) {
    const description info = description_of(arguments->options);
    clq_tensor *a = &arguments->operands[A], *b = &arguments->operands[B];
    const int row_axis = -axes_of_result(&info);
    const int64_t height = info.output_depth ? info.m / info.output_depth : 1;
    const int64_t a_panel = info.a_reshaped    ? info.lhs.lines * info.lhs.group
                            : info.a_in_planes ? clq_shape_size(&a->shape, -2)
                                               : 1;
    if (info.output_depth) clq_window_widen(window, -2);
    clq_narrow(a, axes_of_a(&info), window, -row_axis);
    clq_narrow(b, 2, window, -row_axis);
    narrow_lines(a, -axes_of_a(&info), a_panel, window, row_axis, height);
    narrow_lines(b, info.b_reshaped ? -2 : -1,
                 info.b_reshaped ? info.rhs.lines * info.rhs.group : 1, window, -1, 1);

    const clq_shape shape = clq_window_shape(window);
    arguments->options[CLQ_ACL_M].integer = clq_shape_size(&shape, row_axis) * height;
    arguments->options[CLQ_ACL_N].integer = clq_shape_size(&shape, -1);
    if (info.output_depth)
        arguments->options[CLQ_ACL_OUTPUT_DEPTH].integer = clq_shape_size(&shape, row_axis);
}

/* One step from matrix to matrix serves one axis of batches. */
static bool has_one_batch_axis(const clq_tensor *planes) {
    int axes = 0;
    for (int axis = 0; axis < planes->shape.ndim - 3; axis++) axes += planes->shape.size[axis] > 1;
    return axes <= 1;
}

bool clq_acl_writes_strided(const clq_arguments *arguments, const clq_tensor *result) {
    const description info = description_of(arguments->options);
    return info.padded && info.output_depth && has_one_batch_axis(result) &&
           result->stride[result->shape.ndim - 1] == clq_item_size(result);
}

bool clq_begin_acl_product(clq_plan *plan, clq_arguments *arguments, const clq_tensor *result,
                           clq_launch *launch, clq_block_product *product) {
    const description info = description_of(arguments->options);
    clq_tensor *a = &arguments->operands[A], *b = &arguments->operands[B];
    const bool a_stays = info.padded && info.a_in_planes && has_one_batch_axis(a) &&
                         a->dtype == clq_computed_type(a->dtype);
    if (!(a_stays || clq_plan_dense(plan, a, clq_computed_type(a->dtype))) ||
        !clq_plan_dense(plan, b, clq_computed_type(b->dtype)))
        return false;

    const int rows = (int)info.lhs.lines, columns = (int)info.rhs.lines, run = (int)info.rhs.run;
    const clq_tensor b_columns = clq_transposed(b);
    *product = (clq_block_product){
        .rows = rows,
        .columns = columns,
        .depth = run,
        .cooperative = plan->variant->needs == CLQ_ARM_MMUL,
        .matrices = matrices_of(&info, arguments->operands),
        .a = info.a_reshaped ? clq_reshaped_operand(a, &info.lhs)
                             : clq_plain_operand(a, info.a_in_planes, rows, run),
        .b = info.b_reshaped ? clq_reshaped_operand(b, &info.rhs)
                             : clq_plain_operand(&b_columns, false, columns, run),
        .result = clq_plain_operand(result, info.output_depth > 0, rows, 1),
    };
    *launch = clq_variant_launch(plan, plan->variant);
    return clq_begin_blocks(plan, launch, product);
}

void clq_known_mmul_options(clq_option *options, int run, int group) {
    options[CLQ_ACL_KERNEL].integer = CLQ_MMUL;
    options[CLQ_ACL_M].integer = CLQ_KNOWN_ROWS;
    options[CLQ_ACL_N].integer = CLQ_KNOWN_COLUMNS;
    options[CLQ_ACL_K].integer = CLQ_KNOWN_DEPTH;
    for (clq_option *side = options + CLQ_ACL_LHS; side < options + CLQ_ACL_OPTION_COUNT;
         side += CLQ_BLOCK_OPTION_COUNT) {
        side[CLQ_BLOCK_LINES].integer = side[CLQ_BLOCK_GROUP].integer =
            side[CLQ_BLOCK_INTERLEAVE].integer = 1;
        side[CLQ_BLOCK_RUN].integer = run;
    }
    options[CLQ_ACL_RHS + CLQ_BLOCK_GROUP].integer = group;
}
