#include "ops/grouped/many_rows.h"

#include "ops/common/tensor_cores.h"
#include "plan/segments.h"

/* As in kernels/grouped/wgmma/ring.h. */
typedef enum { WITHIN_SLOTS, OVER_SLOTS, ONE_GROUP, RESCALED } grouping;
enum { CONSUMER_COLUMNS = 64, WARPGROUP = 128, COLUMN_TERMS_SIZE = 5, MAPS_SIZE = 384 };
enum { RING_ROOM = 224 * 1024, SPAN = 128 };
static const double LAUNCH_COST = 6000; /* cycles */

/* A consumer has registers for the sums and the totals of this many rows. */
enum { MOST_ROWS_WITH_TOTALS = 128 };

/* Tuning files hold this as a choice's form. It is none of the other products'. */
enum { MANY_ROWS = 128 };

static bool has_codes(const clq_grouped_case *job) { return job->input == CLQ_INT8; }

static int consumers_of(clq_choice choice) {
    return choice.columns / CONSUMER_COLUMNS * choice.split_k;
}

static grouping grouping_of(const clq_grouped_case *job, clq_choice choice) {
    if (job->group_size >= job->depth || clq_has_byte_scales(&job->weights)) return ONE_GROUP;
    if (choice.rows > MOST_ROWS_WITH_TOTALS) return RESCALED;
    return job->group_size > SPAN ? OVER_SLOTS : WITHIN_SLOTS;
}

static int64_t tiles_of(const clq_grouped_case *job, clq_choice choice) {
    return clq_divide_up(job->rows, choice.rows) * clq_divide_up(job->columns, choice.columns);
}

static int64_t operands_size(const clq_grouped_case *job, clq_choice choice, int depth) {
    return (int64_t)depth * (choice.rows * clq_dtypes[job->input].size +
                             choice.columns * clq_field_bits(job->weights.element) / 8);
}

/* See kernels/grouped/wgmma/consumer.h. */
static bool takes_turns(const clq_grouped_case *job, clq_choice choice) {
    return grouping_of(job, choice) == WITHIN_SLOTS && job->group_size == SPAN &&
           choice.rows == MOST_ROWS_WITH_TOTALS && choice.columns > CONSUMER_COLUMNS;
}

/* The products stop at the end of each ring slot, so it is as deep as leaves room for four. The
 * least is what fills a box: 128 bytes of x, and 64 of weights. */
static int slot_depth(const clq_grouped_case *job, clq_choice choice) {
    const grouping way = grouping_of(job, choice);
    const bool folds = clq_has_byte_scales(&job->weights);
    const bool may_halve =
        !has_codes(job) && !folds && clq_field_bits(job->weights.element) == 8 && way >= ONE_GROUP;
    int depth = takes_turns(job, choice) ? SPAN : 4 * SPAN;
    for (; depth > (may_halve ? SPAN / 2 : SPAN); depth /= 2) {
        const int64_t groups = way == WITHIN_SLOTS || folds ? depth / job->group_size : 1;
        const int64_t size =
            operands_size(job, choice, depth) + groups * choice.columns * COLUMN_TERMS_SIZE;
        const bool divides =
            way == WITHIN_SLOTS || way == ONE_GROUP || job->group_size % depth == 0;
        if (divides && 4 * clq_round_up(size, 1024) <= RING_ROOM) break;
    }
    return depth;
}

/* In cycles, fitted to timings on an H100. Little of a consumer's own arithmetic overlaps with the
 * products, so it pays to decode for many rows. A consumer that is alone also waits for them. */
static double cost_of(const clq_plan *plan, const clq_grouped_case *job, clq_choice choice) {
    const int64_t processors = clq_plan_device(plan)->compute_units;
    const double rows = choice.rows;
    const double decoding = has_codes(job)                              ? 75
                            : clq_field_bits(job->weights.element) == 4 ? 180
                                                                        : 280;
    const double own = consumers_of(choice) == 2 ? decoding + 3.4 * rows
                       : has_codes(job)          ? decoding + 55 + 3.5 * rows
                                                 : decoding + 40 + 5 * rows;
    const double share = takes_turns(job, choice) && has_codes(job) ? 0.9 : 1;
    const double products = share * own * choice.columns / (double)CONSUMER_COLUMNS;
    const double loads = (double)operands_size(job, choice, SPAN) / 52;
    const double finish = 300 * choice.split_k + 7 * rows;
    return (double)clq_divide_up(tiles_of(job, choice), processors) *
           ((double)clq_divide_up(job->depth, SPAN) * (products > loads ? products : loads) +
            finish);
}

/* Each of two consumers that split K needs a ring slot, and sums of codes have one order. */
static bool can_run(const clq_grouped_case *job, clq_choice choice) {
    const grouping way = grouping_of(job, choice);
    if (job->x_is_decoded && (way == RESCALED || choice.split_k > 1)) return false;
    if (choice.rows > MOST_ROWS_WITH_TOTALS) {
        return choice.columns > CONSUMER_COLUMNS &&
               (way == ONE_GROUP || (!has_codes(job) && job->group_size >= SPAN));
    }
    return choice.split_k == 1 ||
           (!has_codes(job) && way != OVER_SLOTS && job->depth > slot_depth(job, choice));
}

typedef double costing(const clq_plan *plan, const clq_grouped_case *job, clq_choice choice);

static void offer_tiles(clq_chooser *chooser, const clq_plan *plan, const clq_grouped_case *job,
                        costing *cost) {
    static const int ROWS[] = {16, 32, 48, 64, 96, 128, 160, 192, 256};
    for (int i = 0; i < CLQ_COUNT(ROWS) && (i == 0 || ROWS[i - 1] < job->rows); i++) {
        const clq_choice choices[] = {{ROWS[i], CONSUMER_COLUMNS, 1, MANY_ROWS},
                                      {ROWS[i], CONSUMER_COLUMNS, 2, MANY_ROWS},
                                      {ROWS[i], 2 * CONSUMER_COLUMNS, 1, MANY_ROWS}};
        for (int j = 0; j < CLQ_COUNT(choices); j++) {
            if (can_run(job, choices[j]))
                clq_offer(chooser, choices[j], cost(plan, job, choices[j]));
        }
    }
}

/* A last wave of few tiles would leave most of the chip idle. So the columns beyond the whole waves
 * may have a launch of their own, with other tiles. */
typedef struct {
    clq_grouped_case body, rest; /* the rest may have no columns */
    clq_choice for_rest;
    double cost;
} cut;

static cut best_cut(const clq_plan *plan, const clq_grouped_case *job, clq_choice choice) {
    const int64_t processors = clq_plan_device(plan)->compute_units;
    const cut whole = {.body = *job, .cost = cost_of(plan, job, choice)};
    cut parts = {.body = *job, .rest = *job};
    parts.body.columns = tiles_of(job, choice) / processors * processors /
                         clq_divide_up(job->rows, choice.rows) * choice.columns;
    parts.rest.columns -= parts.body.columns;
    if (parts.body.columns == 0 || parts.rest.columns <= 0) return whole;
    clq_chooser chooser = {0};
    offer_tiles(&chooser, plan, &parts.rest, cost_of);
    parts.for_rest = chooser.best;
    parts.cost = cost_of(plan, &parts.body, choice) + LAUNCH_COST + chooser.cost;
    return parts.cost < whole.cost ? parts : whole;
}

static double cost_of_best_cut(const clq_plan *plan, const clq_grouped_case *job,
                               clq_choice choice) {
    return best_cut(plan, job, choice).cost;
}

static bool plan_columns(clq_plan *plan, clq_launch launch, const clq_grouped_case *part,
                         int64_t first_column, clq_choice choice) {
    const int64_t tiles = tiles_of(part, choice);
    const int64_t groups = clq_min(tiles, clq_plan_device(plan)->compute_units);
    const int32_t share[4] = {(int32_t)tiles, (int32_t)first_column, (int32_t)part->columns,
                              clq_follows_maker_of_a(plan)};
    clq_tensor maps = clq_vector_of(CLQ_UINT8, groups * MAPS_SIZE);
    if (!clq_plan_allocate(plan, &maps)) return false;
    clq_define_tile(&launch, choice.rows, choice.columns);
    clq_define_lanes(plan, &launch, 2);
    clq_define(&launch, "TAKES_TURNS", takes_turns(part, choice));
    clq_define(&launch, "GROUPING", (int)grouping_of(part, choice));
    clq_define(&launch, "ZERO_POINTS", part->has_zero_points);
    clq_define(&launch, "SLOT_DEPTH", slot_depth(part, choice));
    clq_pass_buffer(&launch, &maps);
    clq_pass(&launch, share, sizeof share);
    return clq_plan_launch(plan, &launch, groups, WARPGROUP * (1 + consumers_of(choice)));
}

bool clq_plan_many_rows(clq_plan *plan, clq_launch *launch, const clq_grouped_case *job) {
    clq_chooser chooser = clq_plan_chooser(plan);
    offer_tiles(&chooser, plan, job, cost_of_best_cut);
    const cut parts = best_cut(plan, job, chooser.best);
    return plan_columns(plan, *launch, &parts.body, 0, chooser.best) &&
           (parts.rest.columns == 0 ||
            plan_columns(plan, *launch, &parts.rest, parts.body.columns, parts.for_rest));
}
