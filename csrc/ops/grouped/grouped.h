/* The product under every layer that the 8-bit one cannot serve: weights of 4 bits or fewer, scales
 * by group, or float inputs. kernels/grouped/layout.h describes the layouts of its operands. */
#ifndef CLQ_OPS_GROUPED_GROUPED_H
#define CLQ_OPS_GROUPED_GROUPED_H

#include "ops/common/formats.h"
#include "ops/common/schedules.h"
#include "ops/gemm/rule.h"
#include "ops/grouped/product.h"
#include "ops/matmul/linear.h"

/* Numbered apart from those of ops/matmul/weights.h. */
typedef enum { CLQ_GROUPED_COLUMNS = 64, CLQ_GROUPED_PANELS } clq_grouped_layout;

enum { CLQ_GROUPED_CHUNK = 32, CLQ_GROUPED_PADDING = 128 };

/* Of the columns in a panel of packed codes. */
int clq_grouped_panel_log2(const clq_tensor *packed);

/* The words in a column of packed [K, N] codes. */
int64_t clq_grouped_words(const clq_tensor *packed, const clq_format *format);

/* Packs dense [N, K] codes into `memory`, or into new memory if that is NULL. */
bool clq_plan_grouped_pack(clq_plan *plan, const clq_tensor *codes, const clq_format *format,
                           int layout, const clq_tensor *memory, clq_tensor *packed);

/* The reverse, into dense `codes` that have their memory. */
bool clq_plan_grouped_unpack(clq_plan *plan, const clq_tensor *packed, const clq_format *format,
                             const clq_tensor *codes);

/* The `details` of a variant are a list of these, and the first that suits a case runs it. */
typedef struct {
    const char *path;
    bool (*suits)(const clq_grouped_case *job); /* NULL, in the last, for every case */
    bool widens_x;                              /* it takes x as float32, even if x is codes */
    clq_tiling tile;
    clq_schedule *schedule;
    bool counts_chunks; /* it is built for the chunks in a group, up to 4 */
    /* In place of `schedule`, if that needs the whole case. */
    bool (*schedule_case)(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job);
    bool joins_terms;    /* it takes cases that are `in_terms` */
    bool scales_weights; /* as kernels/grouped/scaled_weights.h describes */
} clq_grouped_kernel;

extern const clq_variant_table clq_grouped_variants;

/* It takes the place of any variant's kernels where the sums are made in an accumulator. */
extern const clq_grouped_kernel clq_grouped_stepping;

/* The places of grouped_linear's own arguments. */
enum {
    CLQ_GROUPED_ZERO_POINTS = CLQ_LINEAR_OPERAND_COUNT,
    CLQ_GROUPED_SCALES,
    CLQ_GROUPED_OFFSETS,
    CLQ_GROUPED_WEIGHT_TABLE,
    CLQ_GROUPED_INPUT_TABLE,
    CLQ_GROUPED_PERMUTATION,
};
enum {
    CLQ_GROUPED_WEIGHT_FORMAT,
    CLQ_GROUPED_INPUT_FORMAT = CLQ_GROUPED_WEIGHT_FORMAT + CLQ_FORMAT_OPTION_COUNT,
    CLQ_GROUPED_STAGE_OPTIONS = CLQ_GROUPED_INPUT_FORMAT + CLQ_FORMAT_OPTION_COUNT,
    CLQ_GROUPED_RULE = CLQ_GROUPED_STAGE_OPTIONS + CLQ_STAGE_OPTION_COUNT,
    CLQ_GROUPED_ACCUMULATOR = CLQ_GROUPED_RULE + CLQ_RULE_OPTION_COUNT,
    CLQ_GROUPED_ROTATION = CLQ_GROUPED_ACCUMULATOR + CLQ_ACCUMULATOR_OPTION_COUNT,
};

#endif
