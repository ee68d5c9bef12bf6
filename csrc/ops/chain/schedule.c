#include "ops/chain/schedule.h"

/* In cycles: for a team to meet after a layer, for one more member in that, to begin a share, and
 * to wake another thread. */
static const double MEETING = 500, MEMBER = 100, SHARE = 200, WAKING = 10000;

/* Bytes that come in a cycle from another core's cache. */
static const double OTHER_CORE_RATE = 3;

/* A member's work in a long layer is cut up, so that others can take some over. */
static const double LONG_SHARE = 60000;
enum { MOST_SHARES_EACH = 8 };

/* The last images are open to idle cores if two would take this share of one core's time. One
 * seat's ticket must count all the shares of a layer. */
static const double WORTH_HELP = 0.6;
enum { LARGEST_OPEN_TEAM = 16 };

/* A kernel counts the layers of all images in 24 bits. */
enum { MOST_PHASES = 1 << 22 };

static const double CYCLES_IN_A_PAUSE = 50;
enum { LEAST_PATIENCE = 10000 };

typedef struct {
    int rows, columns;
    double cycles;
} cut;

/* Whoever has some of the columns reads all of x, and whoever has some rows all the constants. */
static cut cut_into(const clq_layer *layer, int rows, int columns) {
    const clq_descriptor *row = &layer->descriptor;
    const double of_rows = (double)clq_divide_up(row->rows, rows) / row->rows;
    const double of_columns = (double)clq_divide_up(row->columns, columns) / row->columns;
    const double crossing =
        of_rows * (1 - of_columns) * (double)clq_image_size(row->x) +
        of_rows * of_columns * (1 - of_columns) * (double)clq_image_size(row->result);
    return (cut){rows, columns,
                 (double)layer->cycles * of_rows * of_columns + crossing / OTHER_CORE_RATE +
                     (double)layer->constant_bytes * of_columns / (double)CLQ_SHARED_CACHE_RATE +
                     SHARE};
}

static cut best_cut(const clq_layer *layer, int team) {
    cut best = cut_into(layer, 1, 1);
    for (int columns = 1; columns <= clq_min(team, layer->descriptor.columns); columns++) {
        cut each = cut_into(layer, (int)clq_min(team / columns, layer->descriptor.rows), columns);
        each.cycles += MEMBER * each.rows * each.columns;
        if (each.cycles < best.cycles) best = each;
    }
    return best;
}

static double cycles_for_an_image(const clq_chain *chain, int team) {
    double cycles = 0;
    for (int i = 0; i < chain->link_count; i++)
        cycles += best_cut(&chain->links[i].layer, team).cycles + (team > 1 ? MEETING : 0);
    return cycles;
}

/* Gives the cycles of the longest share. */
static double share_out(clq_chain *chain, int team) {
    double longest = 0;
    for (int i = 0; i < chain->link_count; i++) {
        clq_descriptor *row = &chain->links[i].layer.descriptor;
        const cut best = best_cut(&chain->links[i].layer, team);
        const int64_t pieces =
            team > 1 ? clq_min((int64_t)(best.cycles / LONG_SHARE) + 1, MOST_SHARES_EACH) : 1;
        /* Pieces of fewer than 8 units would differ too much in size. */
        const int64_t by_rows = clq_max(clq_min(pieces, row->rows / best.rows / 8), 1);
        row->row_shares = best.rows * (int)by_rows;
        row->column_shares = best.columns;
        if (best.cycles / (double)by_rows > longest) longest = best.cycles / (double)by_rows;
    }
    return longest;
}

clq_chain_schedule clq_schedule_chain(clq_chain *chain) {
    const int cores = clq_plan_device(chain->plan)->compute_units;
    const double alone = cycles_for_an_image(chain, 1), batch = (double)chain->batch;
    const int apart = (int)clq_min(cores, chain->batch);
    clq_chain_schedule best = {.groups = 1, .cycles = alone * batch};
    const double by_images = alone * (double)clq_divide_up(chain->batch, apart) + WAKING;
    if (by_images < best.cycles) best = (clq_chain_schedule){.groups = apart, .cycles = by_images};

    const bool can_count = chain->batch * chain->link_count < MOST_PHASES;
    for (int team = 2; can_count && team <= clq_min(cores, CLQ_LARGEST_TEAM); team++) {
        /* Members wait for the slowest at every layer, which these estimates leave out. */
        const double cycles = 1.1 * cycles_for_an_image(chain, team) * batch + WAKING;
        if (cycles < best.cycles)
            best = (clq_chain_schedule){.groups = team, .is_team = true, .cycles = cycles};
    }
    int team = best.is_team ? best.groups : 1;
    /* Cores differ in speed, and the images may not go round evenly. */
    if (!best.is_team && best.groups > 1 && cycles_for_an_image(chain, 2) < WORTH_HELP * alone) {
        best.open_teams = (int)clq_min(best.groups, CLQ_LARGEST_TEAM);
        const int64_t in_last_round = (chain->batch - 1) % best.groups + 1;
        team = (int)clq_min(clq_max(best.groups / in_last_round, 2), LARGEST_OPEN_TEAM);
    }
    const double longest = share_out(chain, team);
    best.patience = (int)clq_min(LEAST_PATIENCE + (int64_t)(longest / CYCLES_IN_A_PAUSE), 1 << 30);
    return best;
}
