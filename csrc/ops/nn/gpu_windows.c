#include "ops/nn/gpu_windows.h"

#include "ops/nn/nn.h"
#include "plan/segments.h"

/* A group takes at least the words of a memory sector, and an item at least a batch of loads. */
enum {
    WORD = 4,
    CHUNK = 16,
    LEAST_ACROSS = 8,
    LEAST_WALK = 5,
    LONG_WALK = 64,
    INDEX_LIMIT = 1 << 30
};

static int64_t words_of(const clq_windows *windows) { return clq_count(&windows->result) / WORD; }

/* The items that share a window: a power of two. */
static int shares_of(const clq_plan *plan, const clq_windows *windows) {
    int shares = 1;
    while (shares * LEAST_ACROSS < clq_natural_group(plan) &&
           (int64_t)shares * LEAST_WALK < windows->size[0] * windows->size[1] &&
           words_of(windows) * shares < clq_resident_items(plan)) {
        shares *= 2;
    }
    return shares;
}

/* A mean of very many codes has the sums of columns, in which groups share a window too. */
bool clq_suit_gpu_windows(const clq_plan *plan, const clq_windows *windows) {
    const clq_shape *x = &windows->x.shape;
    if (clq_plans_for_cpu(plan) || windows->x.dtype == CLQ_INT16 ||
        windows->pool.method == CLQ_FLOAT_AVERAGE || x->size[3] % WORD ||
        !clq_is_aligned(&windows->x, WORD) || clq_shape_product(x, 1, 4) >= INDEX_LIMIT ||
        words_of(windows) >= INDEX_LIMIT) {
        return false;
    }
    const int64_t shares = shares_of(plan, windows);
    return windows->pool.method != CLQ_MEAN ||
           windows->size[0] * windows->size[1] <= LONG_WALK * shares ||
           words_of(windows) * shares >= clq_resident_items(plan);
}

static void pass_pairs(clq_launch *launch, const int64_t *first, const int64_t *second) {
    const int32_t both[4] = {(int32_t)first[0], (int32_t)first[1], (int32_t)second[0],
                             (int32_t)second[1]};
    clq_pass(launch, both, sizeof both);
}

/* Whether kernels/nn/gpu_max_pool.cl can take it, with enough items to fill the device. */
static bool is_in_chunks(const clq_plan *plan, const clq_windows *windows) {
    return windows->pool.method == CLQ_MAX_POOL && windows->x.shape.size[3] % CHUNK == 0 &&
           clq_is_aligned(&windows->x, CHUNK) && clq_is_aligned(&windows->result, CHUNK) &&
           clq_count(&windows->result) / CHUNK >= clq_resident_items(plan);
}

bool clq_plan_gpu_windows(clq_plan *plan, const clq_windows *windows) {
    const bool in_chunks = is_in_chunks(plan, windows);
    const int unit = in_chunks ? CHUNK : WORD;
    const int group = clq_natural_group(plan), across = group / shares_of(plan, windows);
    const int64_t *size = windows->result.shape.size;
    const int32_t work[4] = {(int32_t)(clq_count(&windows->result) / unit),
                             __builtin_ctz((unsigned)across), windows->low, windows->high};
    clq_launch launch = {.path = in_chunks ? "nn/gpu_max_pool.cl" : "nn/gpu_windows.cl",
                         .any_group = true};
    clq_define_lanes(plan, &launch, WORD);
    clq_pass_codes(&launch, &windows->x);
    clq_pass_tensor(&launch, &windows->result);
    pass_pairs(&launch, windows->size, windows->stride);
    pass_pairs(&launch, &windows->x.shape.size[1], windows->before);
    clq_pass_divisor(&launch, size[3] / unit);
    clq_pass_divisor(&launch, size[2]);
    clq_pass_divisor(&launch, size[1]);
    clq_pass(&launch, work, sizeof work);
    if (!in_chunks) clq_pass_pooling(&launch, &windows->pool);
    return clq_plan_launch(plan, &launch, clq_divide_up(work[0], across), group);
}
