/* Variants, and the choice among them. The tables themselves stand beside their operators. */
#ifndef CLQ_PLAN_VARIANT_H
#define CLQ_PLAN_VARIANT_H

#include "plan/plan.h"

struct clq_variant {
    const char *name;
    const char *path; /* its kernel file */
    unsigned needs;   /* features; a variant that needs any must pass a known-answer check */
    bool emulable;    /* its file can also be built with EMULATE, on any device */
    bool for_gpus;    /* runs anywhere, but ranks last on a CPU */
    bool untried;     /* has never run on its chip, so its check takes every pairing of signs */
    bool opencl_c_3;  /* its builtins are not declared for OpenCL C 1.2 */
    bool saturates;   /* its sums are not exact, so no other kernel may take its place */
    int group_size;   /* that the device must allow; 0 if it adapts */
    int layout;       /* of its packed weights, if it has any */
    const void *details;
};

typedef struct {
    const clq_variant *rows; /* best first; the last needs nothing */
    int count;
    /* Runs a small case. A wrong answer is a failure with a status, like any other. */
    bool (*known_answer)(clq_context *context, const clq_variant *variant, clq_status *status);
} clq_variant_table;

/* For operators that have one kernel for all devices. */
extern const clq_variant_table clq_only_portable;

/* The variant in this place, from 0, of the context's order of preference. */
const clq_variant *clq_variant_ranked(const clq_context *context, const clq_variant_table *table,
                                      int place);

/* Whether the device has what it needs, whatever its known-answer check would say. */
bool clq_variant_is_offered(const clq_context *context, const clq_variant *variant);

/* Runs the known-answer check if it is still due. A variant that fails leaves a warning. */
bool clq_variant_is_usable(clq_context *context, const clq_variant_table *table,
                           const clq_variant *variant, clq_status *status);

/* NULL, with a ValueError, if the table has no such name. */
const clq_variant *clq_variant_named(const clq_variant_table *table, const char *name,
                                     clq_status *status);

/* The variant of that name, or else the best whose groups have at most `largest_group` items. One
 * that reads `layout`, if that is not 0, goes first. */
const clq_variant *clq_variant_choose(clq_context *context, const clq_variant_table *table,
                                      const char *name, int layout, int largest_group,
                                      clq_status *status);

clq_launch clq_variant_launch(const clq_plan *plan, const clq_variant *variant);

#endif
