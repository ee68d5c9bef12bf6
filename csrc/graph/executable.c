#include "graph/executable.h"

#include <stdlib.h>

bool clq_executable_run(const clq_executable *executable, const clq_location *locations,
                        const int32_t *flags, clq_buffer **made, clq_status *status) {
    if (!clq_bind_and_run(executable->plan, locations, NULL, NULL, made, status)) return false;
    for (int i = 0; i < executable->guard_count; i++) {
        const clq_late_guard *guard = &executable->guards[i];
        if (flags[i]) {
            return clq_fail(status, guard->code, "%s: %s", executable->nodes[guard->node].label,
                            guard->message);
        }
    }
    return true;
}

void clq_executable_release(clq_executable *executable) {
    clq_unbound_plan_destroy(executable->plan);
    clq_context_release(executable->context);
    free(executable->constants.each);
    for (int i = 0; i < executable->node_count; i++) {
        free(executable->nodes[i].label);
        free(executable->nodes[i].members);
    }
    free(executable->nodes);
    free(executable->launches);
    free(executable->guards);
    *executable = (clq_executable){0};
}
