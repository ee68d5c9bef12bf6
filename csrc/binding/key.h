/* All that a call's plan can depend on, read straight from the arguments that the user passed.
 *
 * Two calls with one key differ only in where their arrays are and in what those hold. Numbers and
 * strings count by type and value; containers by their items; arrays by type, layout, alignment
 * and the memory that they share; clquant's own objects by the attribute that Python names. */
#ifndef CLQ_BINDING_KEY_H
#define CLQ_BINDING_KEY_H

#include "binding/binding.h"

#include "plan/unbound.h"

enum { CLQ_KEY_WORDS = 512, CLQ_KEY_ARRAYS = 32, CLQ_KEY_ARGUMENTS = 32 };

/* A host array's bytes. */
typedef struct {
    const char *low, *high;
    bool gapless;
    int argument; /* its index among the call's own arguments, or -1 if it is inside one */
} clq_extent;

/* It borrows the arguments, and holds the arrays: another thread may empty a list of them. */
typedef struct {
    uint64_t hash;
    int length, array_count, argument_count;
    PyObject *resident; /* the first argument that is on a device, if any */
    PyObject *arguments[CLQ_KEY_ARGUMENTS];
    clq_location locations[CLQ_KEY_ARRAYS + CLQ_MAX_RESULTS]; /* with room for new results */
    PyObject *owners[CLQ_KEY_ARRAYS];
    clq_extent extents[CLQ_KEY_ARRAYS];
    uint64_t words[CLQ_KEY_WORDS];
} clq_key;

/* See `start_repeats` in _core.pyi. */
bool clq_keys_start(PyObject *resident_type, PyObject *view_type, PyObject *state_of);

/* False, perhaps with no exception, if the call has no key. `function` lives for good. Release the
 * key either way. */
bool clq_key_read(clq_key *key, PyObject *function, PyObject *args, PyObject *kwargs);
void clq_key_release(clq_key *key);

/* As far as a plan can tell. */
static inline uintptr_t clq_alignment_of(const void *address) {
    const uintptr_t bits = (uintptr_t)address | CLQ_PLANNED_ALIGNMENT;
    return bits & -bits;
}

static inline uint64_t clq_mixed(uint64_t hash, uint64_t word) {
    return (hash << 5U | hash >> 59U) + word * UINT64_C(0x9e3779b97f4a7c15);
}

#endif
