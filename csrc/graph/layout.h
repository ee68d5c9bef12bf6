/* Gives the placeholders of a graph's plan their memory in an arena. */
#ifndef CLQ_GRAPH_LAYOUT_H
#define CLQ_GRAPH_LAYOUT_H

#include "plan/plan.h"

/* Fills `laid`, a new plan, with the same steps over these slots: the ports, which stay
 * placeholders; the other slots that have memory; and the arena's banks. `times` has one for each
 * step, in order, and steps with the same time share no memory that they do not share already. */
bool clq_place_in_arena(const clq_plan *plan, const int *times, const clq_use *ports,
                        int port_count, clq_plan *laid, int64_t *arena_size);

#endif
