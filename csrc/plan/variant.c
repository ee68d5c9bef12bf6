#include "plan/variant.h"

#include <string.h>

#include "runtime/drivers.h"

static const clq_variant PORTABLE = {.name = "portable"};
const clq_variant_table clq_only_portable = {.rows = &PORTABLE, .count = 1};

bool clq_variant_is_offered(const clq_context *context, const clq_variant *variant) {
    const bool has_features = (variant->needs & ~context->device.features) == 0;
    return (has_features || (context->simulating && variant->emulable)) &&
           variant->group_size <= context->device.max_group_size;
}

const clq_variant *clq_variant_ranked(const clq_context *context, const clq_variant_table *table,
                                      int place) {
    for (int i = 0; i < 2 * table->count; i++) {
        const clq_variant *variant = &table->rows[i % table->count];
        const bool last = variant->for_gpus && context->device.kind == CLQ_CPU;
        if (last == (i >= table->count) && place-- == 0) return variant;
    }
    return &table->rows[table->count - 1];
}

/* Call with the context locked. */
static const clq_verdict *verdict_on(const clq_context *context, const clq_variant *variant) {
    for (int i = 0; i < context->verdict_count; i++) {
        if (context->verdicts[i].variant == variant) return &context->verdicts[i];
    }
    return NULL;
}

static const clq_verdict *locked_verdict_on(clq_context *context, const clq_variant *variant) {
    clq_lock(&context->lock);
    const clq_verdict *verdict = verdict_on(context, variant);
    clq_unlock(&context->lock);
    return verdict;
}

/* One call may set several variants aside. The warning names them all, with the first's fault. */
static void warn_of(const clq_variant *variant, const clq_status *outcome, clq_status *status) {
    char earlier[sizeof status->warning];
    memcpy(earlier, status->warning, sizeof earlier);
    if (earlier[0]) {
        snprintf(status->warning, sizeof status->warning,
                 "the %.32s variant is set aside, and %.440s", variant->name, earlier);
    } else {
        snprintf(status->warning, sizeof status->warning,
                 "the %s variant is set aside and a slower one takes its place: %.240s\n%.160s",
                 variant->name, outcome->message, outcome->log ? outcome->log : "");
    }
}

static bool check_known_answer(clq_context *context, const clq_variant_table *table,
                               const clq_variant *variant, clq_status *status) {
    clq_status outcome = {0};
    const bool passed = table->known_answer(context, variant, &outcome);
    const bool too_large = outcome.refuses_group;
    if (!passed && !too_large && !context->lost) warn_of(variant, &outcome, status);
    /* A shortage of memory says nothing about the variant. */
    const bool conclusive = passed || outcome.code != CLQ_MEMORY_ERROR;
    clq_status_clear(&outcome);
    clq_lock(&context->lock);
    if (conclusive && !verdict_on(context, variant) && context->verdict_count < CLQ_MAX_VARIANTS) {
        context->verdicts[context->verdict_count++] = (clq_verdict){variant, passed, too_large};
    }
    clq_unlock(&context->lock);
    return passed || context->lost;
}

/* Only a build shows whether a GPU allows a kernel the groups that it is written for, and weights
 * are packed for a variant before it is first built. */
static bool is_checked(const clq_context *context, const clq_variant *variant) {
    return variant->needs || (variant->group_size > 1 && !context->simulating &&
                              clq_limits_groups_by_kernel(&context->device));
}

bool clq_variant_is_usable(clq_context *context, const clq_variant_table *table,
                           const clq_variant *variant, clq_status *status) {
    if (!clq_variant_is_offered(context, variant)) return false;
    if (!is_checked(context, variant) || clq_drivers_are_given_up() || context->lost)
        return true; /* such a call is refused later */
    const clq_verdict *verdict = locked_verdict_on(context, variant);
    return verdict ? verdict->passed : check_known_answer(context, table, variant, status);
}

const clq_variant *clq_variant_named(const clq_variant_table *table, const char *name,
                                     clq_status *status) {
    clq_text names = {""};
    for (int i = 0; i < table->count; i++) {
        if (strcmp(table->rows[i].name, name) == 0) return &table->rows[i];
        clq_text_list(&names, table->rows[i].name, i, table->count);
    }
    clq_status_set(status, CLQ_VALUE_ERROR, "variant must be %s, not '%.100s'", names.text, name);
    return NULL;
}

static const clq_variant *forced(clq_context *context, const clq_variant_table *table,
                                 const char *name, clq_status *status) {
    const clq_variant *variant = clq_variant_named(table, name, status);
    if (!variant || clq_variant_is_usable(context, table, variant, status)) return variant;
    const clq_verdict *verdict = locked_verdict_on(context, variant);
    if (verdict && verdict->too_large) {
        clq_status_set(
            status, CLQ_VALUE_ERROR,
            "%s cannot run the %s variant, whose kernel it does not allow work-groups of "
            "%d items. Leave variant out",
            context->device.name, name, variant->group_size);
        return NULL;
    }
    if (clq_variant_is_offered(context, variant) && !verdict) {
        clq_status_set(status, CLQ_MEMORY_ERROR,
                       "there is no memory for the %s variant's known-answer check. Free some",
                       name);
        return NULL;
    }
    if (clq_variant_is_offered(context, variant)) {
        clq_status_set(status, CLQ_DEVICE_ERROR,
                       "the %s variant failed its known-answer check on %s. Leave variant out",
                       name, context->device.name);
        return NULL;
    }
    clq_text names = {""};
    for (int i = 0; i < table->count; i++) {
        if (clq_variant_is_offered(context, &table->rows[i])) {
            clq_text_append(&names, "%s%s", names.text[0] ? ", " : "", table->rows[i].name);
        }
    }
    clq_status_set(status, CLQ_VALUE_ERROR, "%s cannot run the %s variant. It can run: %s",
                   context->device.name, name, names.text);
    return NULL;
}

const clq_variant *clq_variant_choose(clq_context *context, const clq_variant_table *table,
                                      const char *name, int layout, int largest_group,
                                      clq_status *status) {
    if (name) return forced(context, table, name, status);
    for (int i = 0; layout && i < table->count; i++) {
        const clq_variant *variant = clq_variant_ranked(context, table, i);
        if (variant->layout == layout && variant->group_size <= largest_group &&
            clq_variant_is_usable(context, table, variant, status)) {
            return variant;
        }
    }
    for (int i = 0; i < table->count; i++) {
        const clq_variant *variant = clq_variant_ranked(context, table, i);
        if (variant->group_size <= largest_group &&
            clq_variant_is_usable(context, table, variant, status))
            return variant;
    }
    return &table->rows[table->count - 1];
}

clq_launch clq_variant_launch(const clq_plan *plan, const clq_variant *variant) {
    clq_launch launch = {.path = variant->path};
    if (variant->needs & ~clq_plan_device(plan)->features) {
        clq_define(&launch, "EMULATE", 1);
    } else if (variant->opencl_c_3) {
        clq_define(&launch, "OPENCL_C_3", 1); /* clq_compile looks for this */
    }
    return launch;
}
