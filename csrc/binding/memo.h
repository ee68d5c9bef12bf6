/* A context's unbound plans, by key: a bounded table that forgets what was used longest ago.
 * The GIL guards it. It holds none of the user's arrays, and no Python object that holds any. */
#ifndef CLQ_BINDING_MEMO_H
#define CLQ_BINDING_MEMO_H

#include "binding/key.h"

typedef struct clq_memo clq_memo;

typedef struct clq_entry {
    struct clq_entry *next;
    int references;
    uint64_t hash, last_use;
    int64_t bytes;
    /* A bit for each argument that is a host array whose values are free. The values of all other
     * host arrays are part of what must match. */
    uint32_t free_arguments;
    char *values;

    bool claimed;           /* by the one run that may record it */
    clq_unbound_plan *plan; /* NULL if such calls are not repeated; then the rest is unset */
    PyObject *label;        /* bytes */
    int out_argument;       /* -1 for none */
    bool to_host;
    int result_count;
    PyObject *forms[CLQ_MAX_RESULTS]; /* of new results: a View, or an array's shape and type */
    uintptr_t alignments[CLQ_MAX_RESULTS];

    int length;
    uint64_t words[];
} clq_entry;

PyObject *clq_new_memo(clq_context *context);
clq_memo *clq_unwrap_memo(PyObject *capsule);
const clq_context *clq_memo_context(const clq_memo *memo);
void clq_memo_clear(clq_memo *memo);
PyObject *clq_describe_memo(const clq_memo *memo);

/* A reference to the entry. If there is none, `is_due` says whether the same call came lately. */
clq_entry *clq_memo_find(clq_memo *memo, const clq_key *key, bool *is_due);
/* Adds an entry with no plan, if memory allows. */
void clq_memo_add(clq_memo *memo, const clq_key *key, uint32_t free_arguments);
/* Takes over the plan, and drops it if it is too large. */
void clq_memo_attach(clq_memo *memo, clq_entry *entry, clq_unbound_plan *plan);
void clq_memo_remove(clq_memo *memo, clq_entry *entry);
void clq_entry_release(clq_entry *entry);

/* Whether the key's array of this index is on the host, and matched by its values. */
bool clq_is_matched_by_value(const clq_key *key, int array, uint32_t free_arguments);

#endif
