/* How a chain's work is shared among cores: the host's side of kernels/chain/teams.h. */
#ifndef CLQ_OPS_CHAIN_SCHEDULE_H
#define CLQ_OPS_CHAIN_SCHEDULE_H

#include "ops/chain/chain.h"

typedef struct {
    int groups;
    int open_teams; /* see kernels/chain/teams.h */
    bool is_team;   /* they share each layer of each image; otherwise each takes whole images */
    int patience;   /* in pauses */
    double cycles;
} clq_chain_schedule;

/* Sets each layer's shares too. */
clq_chain_schedule clq_schedule_chain(clq_chain *chain);

#endif
