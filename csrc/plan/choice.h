/* The choice among a kernel's sizes. A schedule offers every one that suits the work, with a guess
 * at its cost. The cheapest is taken, unless the plan's hints ask for another that is on offer. */
#ifndef CLQ_PLAN_CHOICE_H
#define CLQ_PLAN_CHOICE_H

#include <stdbool.h>

/* Tuning files hold these, so a form keeps its number for good. Rows are never 0. */
typedef struct {
    int rows, columns, split_k, form;
} clq_choice;

enum { CLQ_MAX_OFFERS = 128 };

typedef struct {
    clq_choice choices[CLQ_MAX_OFFERS];
    int count;
} clq_offers;

typedef struct {
    clq_choice wanted;
    clq_offers *offers; /* where they are listed; may be NULL */
    clq_choice best;
    double cost;
} clq_chooser;

void clq_offer(clq_chooser *chooser, clq_choice choice, double cost);

#endif
