/* The two operands of any matrix product, as np.matmul reads their shapes, and the arguments that
 * kernels/matmul/product.h takes for them. */
#ifndef CLQ_OPS_COMMON_MATRICES_H
#define CLQ_OPS_COMMON_MATRICES_H

#include "plan/operator.h"

typedef struct {
    clq_tensor a, b;   /* [..., M, K] and [..., K, N]: a vector has become a row or a column */
    clq_shape batches; /* both operands' leading axes, broadcast */
    clq_shape rows;    /* the batches, and M */
    int64_t columns;
} clq_matrices;

/* Of operands that passed the check. */
clq_matrices clq_matrices_of(const clq_tensor *a, const clq_tensor *b);

/* Gives the result's shape. */
bool clq_check_matrices(const clq_tensor *a, const clq_tensor *b, clq_shape *result,
                        clq_status *status);

/* Keeps every row, column and depth within a kernel's 32-bit coordinates. */
bool clq_check_product_size(int64_t rows, int64_t columns, int64_t depth, clq_status *status);

/* Narrows both operands. Returns the window with the axes that vectors lack: [..., M, N]. */
clq_window clq_narrow_matrices(clq_tensor *a, clq_tensor *b, clq_window *window);

typedef struct {
    int64_t batches, rows, columns;
    int64_t depth, result_size; /* in bytes: of a row of a, and of one result */
    bool ragged;        /* some row of the result does not start on a multiple of 16 bytes */
    bool implicit_gemm; /* a is an image, and stands for its im2col matrix */
    bool b_by_rows;     /* and so is read in boxes of 64 columns */
    /* For a product with totals beside its sums: bit columns / 64 allows such tiles. Else 0. */
    unsigned promoted_tiles;
    bool has_planes; /* two of its rows make one row of results */
} clq_product_size;

/* With one b for all of them, a's matrices can be one tall matrix, which `stacks` asks for. */
clq_product_size clq_product_size_of(const clq_matrices *matrices, bool stacks,
                                     const clq_tensor *result);

/* Where the kernel finds the elements. Pitches and sizes are in bytes. */
typedef struct {
    const clq_tensor *a, *b;
    int64_t a_pitch, b_pitch, b_matrix_size;
} clq_stored_matrices;

/* Passes a kernel's PRODUCT, up to its EPILOGUE. */
bool clq_pass_product(clq_plan *plan, clq_launch *launch, const clq_matrices *matrices,
                      const clq_product_size *size, const clq_stored_matrices *stored);

#endif
