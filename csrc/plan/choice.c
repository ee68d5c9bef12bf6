#include "plan/choice.h"

#include <string.h>

void clq_offer(clq_chooser *chooser, clq_choice choice, double cost) {
    clq_offers *offers = chooser->offers;
    if (offers && offers->count < CLQ_MAX_OFFERS) offers->choices[offers->count++] = choice;
    if (memcmp(&choice, &chooser->wanted, sizeof choice) == 0) cost = -1;
    if (chooser->best.rows && cost >= chooser->cost) return;
    chooser->best = choice;
    chooser->cost = cost;
}
