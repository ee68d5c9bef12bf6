/* What a finished plan tells its user about its launches. */
#ifndef CLQ_PLAN_REPORT_H
#define CLQ_PLAN_REPORT_H

#include "plan/plan.h"

typedef struct {
    const char *path, *options;
    int64_t global_size, local_size;
    int64_t largest_local_size; /* that a hint may ask for; 0 if the size is fixed */
    bool is_main;
} clq_launch_report;

/* False if the step is no launch. */
bool clq_plan_report(const clq_plan *plan, int step, clq_launch_report *report);

#endif
