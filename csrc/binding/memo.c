#include "binding/memo.h"

enum { BUCKETS = 512, MAX_ENTRIES = 1024, MAX_BYTES = 32 << 20, MAX_PART_BYTES = 1 << 20 };
static const char MEMO[] = "clquant.memo";

struct clq_memo {
    clq_context *context;
    clq_entry *buckets[BUCKETS];
    int count;
    int64_t bytes;
    uint64_t clock;
    /* A call earns an entry by coming twice, so calls that never repeat push nothing out. */
    uint64_t misses[MAX_ENTRIES];
    uint64_t miss_count;
};

static clq_entry **bucket_of(clq_memo *memo, uint64_t hash) {
    return &memo->buckets[(clq_mixed(0, hash) >> 32U) % BUCKETS];
}

void clq_entry_release(clq_entry *entry) {
    if (!entry || --entry->references > 0) return;
    clq_unbound_plan_destroy(entry->plan);
    Py_XDECREF(entry->label);
    for (int i = 0; i < CLQ_MAX_RESULTS; i++) Py_XDECREF(entry->forms[i]);
    free(entry->values);
    free(entry);
}

void clq_memo_remove(clq_memo *memo, clq_entry *entry) {
    clq_entry **link = bucket_of(memo, entry->hash);
    while (*link && *link != entry) link = &(*link)->next;
    if (!*link) return;
    *link = entry->next;
    memo->count--;
    memo->bytes -= entry->bytes;
    clq_entry_release(entry);
}

void clq_memo_clear(clq_memo *memo) {
    for (int i = 0; i < BUCKETS; i++) {
        clq_entry *entry = memo->buckets[i];
        memo->buckets[i] = NULL;
        while (entry) {
            clq_entry *next = entry->next;
            clq_entry_release(entry);
            entry = next;
        }
    }
    memset(memo->misses, 0, sizeof memo->misses);
    memo->count = 0;
    memo->bytes = 0;
}

static void trim(clq_memo *memo) {
    while (memo->count > MAX_ENTRIES || memo->bytes > MAX_BYTES) {
        clq_entry *oldest = NULL;
        for (int i = 0; i < BUCKETS; i++) {
            for (clq_entry *each = memo->buckets[i]; each; each = each->next) {
                if (!oldest || each->last_use < oldest->last_use) oldest = each;
            }
        }
        if (!oldest) return;
        clq_memo_remove(memo, oldest);
    }
}

static void destroy_capsule(PyObject *capsule) {
    clq_memo *memo = clq_unwrap_memo(capsule);
    clq_memo_clear(memo);
    PyThreadState *thread = clq_enter_core(NULL);
    clq_context_release(memo->context);
    clq_leave_core(thread);
    free(memo);
}

PyObject *clq_new_memo(clq_context *context) {
    clq_memo *memo = calloc(1, sizeof *memo);
    if (!memo) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(memo, MEMO, destroy_capsule);
    if (capsule) {
        memo->context = clq_context_retain(context);
    } else {
        free(memo);
    }
    return capsule;
}

clq_memo *clq_unwrap_memo(PyObject *capsule) { return PyCapsule_GetPointer(capsule, MEMO); }
const clq_context *clq_memo_context(const clq_memo *memo) { return memo->context; }

PyObject *clq_describe_memo(const clq_memo *memo) {
    return Py_BuildValue("iL", memo->count, (long long)memo->bytes);
}

bool clq_is_matched_by_value(const clq_key *key, int array, uint32_t free_arguments) {
    if (!key->locations[array].host) return false;
    const int argument = key->extents[array].argument;
    return argument < 0 || !(free_arguments >> argument & 1U);
}

static size_t size_of(const clq_extent *extent) { return (size_t)(extent->high - extent->low); }

static bool values_match(const clq_entry *entry, const clq_key *key) {
    const char *kept = entry->values;
    for (int i = 0; kept && i < key->array_count; i++) {
        if (!clq_is_matched_by_value(key, i, entry->free_arguments)) continue;
        if (memcmp(kept, key->extents[i].low, size_of(&key->extents[i])) != 0) return false;
        kept += size_of(&key->extents[i]);
    }
    return true;
}

/* It only decides when an entry is made, so a sample of the values is enough. */
static uint64_t hash_with_values(const clq_key *key, uint32_t free_arguments) {
    uint64_t hash = key->hash;
    for (int i = 0; i < key->array_count; i++) {
        if (!clq_is_matched_by_value(key, i, free_arguments)) continue;
        const int64_t size = clq_min((int64_t)size_of(&key->extents[i]), 256);
        hash = clq_mixed(hash, clq_hash(key->extents[i].low, (size_t)size));
        hash = clq_mixed(hash, clq_hash(key->extents[i].high - size, (size_t)size));
    }
    return hash;
}

static bool missed_lately(clq_memo *memo, uint64_t hash) {
    for (int i = 0; i < MAX_ENTRIES; i++) {
        if (memo->misses[i] != hash) continue;
        memo->misses[i] = 0;
        return true;
    }
    memo->misses[memo->miss_count++ % MAX_ENTRIES] = hash;
    return false;
}

clq_entry *clq_memo_find(clq_memo *memo, const clq_key *key, bool *is_due) {
    const clq_entry *alike = NULL;
    for (clq_entry *entry = *bucket_of(memo, key->hash); entry; entry = entry->next) {
        if (entry->hash != key->hash || entry->length != key->length ||
            memcmp(entry->words, key->words, (size_t)key->length * sizeof *key->words) != 0) {
            continue;
        }
        if (values_match(entry, key)) {
            entry->last_use = ++memo->clock;
            entry->references++;
            return entry;
        }
        alike = entry;
    }
    if (is_due) {
        *is_due =
            missed_lately(memo, alike ? hash_with_values(key, alike->free_arguments) : key->hash);
    }
    return NULL;
}

/* With too many values to keep, an entry has none: it then matches any, and takes no plan. */
static bool keep_values(clq_entry *entry, const clq_key *key) {
    size_t total = 0;
    for (int i = 0; i < key->array_count; i++) {
        if (!clq_is_matched_by_value(key, i, entry->free_arguments)) continue;
        total += size_of(&key->extents[i]);
        if (!key->extents[i].gapless || total > MAX_PART_BYTES) return true;
    }
    char *kept = entry->values = malloc(total + 1);
    for (int i = 0; kept && i < key->array_count; i++) {
        if (!clq_is_matched_by_value(key, i, entry->free_arguments)) continue;
        memcpy(kept, key->extents[i].low, size_of(&key->extents[i]));
        kept += size_of(&key->extents[i]);
    }
    entry->bytes += (int64_t)total;
    return kept != NULL;
}

void clq_memo_add(clq_memo *memo, const clq_key *key, uint32_t free_arguments) {
    const size_t size = (size_t)key->length * sizeof *key->words;
    clq_entry *entry = malloc(sizeof *entry + size);
    if (!entry) return;
    clq_entry **bucket = bucket_of(memo, key->hash);
    *entry = (clq_entry){.next = *bucket,
                         .references = 1,
                         .hash = key->hash,
                         .last_use = ++memo->clock,
                         .bytes = (int64_t)(sizeof *entry + size),
                         .free_arguments = free_arguments,
                         .length = key->length};
    memcpy(entry->words, key->words, size);
    if (!keep_values(entry, key)) {
        free(entry);
        return;
    }
    *bucket = entry;
    memo->count++;
    memo->bytes += entry->bytes;
    trim(memo);
}

void clq_memo_attach(clq_memo *memo, clq_entry *entry, clq_unbound_plan *plan) {
    if (!entry->values || clq_unbound_plan_bytes(plan) > MAX_PART_BYTES) {
        clq_unbound_plan_destroy(plan);
        return;
    }
    entry->plan = plan;
    entry->bytes += clq_unbound_plan_bytes(plan);
    memo->bytes += clq_unbound_plan_bytes(plan);
    trim(memo);
}
