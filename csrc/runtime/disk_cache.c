/* A file is a header and the binary. Drivers abort on a damaged binary, hence the checksum;
 * a file appears by rename, so a reader never sees half of one. */
#include "runtime/disk_cache.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/system.h"
#include "base/text.h"

enum { FORMAT_VERSION = 1, LARGEST_BINARY = 1 << 28 };

typedef struct {
    char magic[8];
    uint64_t version, key_hash, key_size, binary_hash, binary_size;
} header;

typedef struct {
    char text[CLQ_MAX_PATH + 32];
} path;

static header header_of(const char *key, const clq_bytes *binary) {
    return (header){
        .magic = "clquant",
        .version = FORMAT_VERSION,
        .key_hash = clq_hash(key, strlen(key)),
        .key_size = strlen(key),
        .binary_hash = clq_hash(binary->data, binary->size),
        .binary_size = binary->size,
    };
}

static path path_of(const char *folder, const char *key, const char *ending) {
    path file;
    snprintf(file.text, sizeof file.text, "%s/%016" PRIx64 "%s", folder, clq_hash(key, strlen(key)),
             ending);
    return file;
}

static bool read_entry(FILE *file, const char *key, clq_bytes *binary) {
    header stored;
    if (fread(&stored, sizeof stored, 1, file) != 1 || stored.binary_size > LARGEST_BINARY) {
        return false;
    }
    binary->size = (size_t)stored.binary_size;
    binary->data = calloc(binary->size + 1, 1);
    if (!binary->data || fread(binary->data, binary->size, 1, file) != 1) return false;
    const header expected = header_of(key, binary);
    return memcmp(&stored, &expected, sizeof stored) == 0;
}

clq_bytes clq_disk_cache_load(const char *folder, const char *key) {
    clq_bytes binary = {0};
    FILE *file = clq_open_file(path_of(folder, key, ".bin").text, "rb");
    if (!file) return binary;
    if (!read_entry(file, key, &binary)) {
        free(binary.data);
        binary = (clq_bytes){0};
    }
    fclose(file);
    if (binary.data) clq_touch_file(path_of(folder, key, ".bin").text);
    return binary;
}

int clq_disk_cache_claim(const char *folder, const char *key) {
    enum { LONGEST_WAIT_MILLISECONDS = 20 * 1000 };
    return clq_claim_file(path_of(folder, key, ".locked").text, LONGEST_WAIT_MILLISECONDS);
}

void clq_disk_cache_release(const char *folder, const char *key, int claim) {
    clq_release_file(claim, path_of(folder, key, ".locked").text);
}

enum { HASH_DIGITS = 16 };

typedef struct {
    char name[HASH_DIGITS + sizeof ".XXXXXX"];
    int64_t size, time;
} entry;

typedef struct {
    entry *entries;
    size_t count, room;
    int64_t bytes;
} inventory;

/* A draft or a claim counts too, since a process that is killed leaves it behind. */
static bool is_ours(const char *name) {
    if (strspn(name, "0123456789abcdef") != HASH_DIGITS) return false;
    const char *ending = name + HASH_DIGITS;
    return strcmp(ending, ".bin") == 0 || (ending[0] == '.' && strlen(ending) == strlen(".XXXXXX"));
}

static void take_stock(const clq_file *file, void *argument) {
    inventory *stock = argument;
    if (!is_ours(file->name)) return;
    if (stock->count == stock->room) {
        entry *more = realloc(stock->entries, (2 * stock->room + 256) * sizeof *more);
        if (!more) return;
        stock->entries = more;
        stock->room = 2 * stock->room + 256;
    }
    entry *added = &stock->entries[stock->count++];
    *added = (entry){.size = file->size, .time = file->time};
    snprintf(added->name, sizeof added->name, "%s", file->name);
    stock->bytes += file->size;
}

static int by_age(const void *a, const void *b) {
    const entry *first = a, *second = b;
    return (first->time > second->time) - (first->time < second->time);
}

/* Removes what was used longest ago. A process that has such a file open can still read it. */
static void trim(const char *folder, int64_t limit) {
    inventory stock = {0};
    clq_list_files(folder, take_stock, &stock);
    if (!stock.entries) return;
    qsort(stock.entries, stock.count, sizeof *stock.entries, by_age);
    for (size_t i = 0; i < stock.count && stock.bytes > limit; i++) {
        path file;
        snprintf(file.text, sizeof file.text, "%s/%s", folder, stock.entries[i].name);
        clq_remove_file(file.text);
        stock.bytes -= stock.entries[i].size;
    }
    free(stock.entries);
}

void clq_disk_cache_store(const char *folder, int64_t limit, const char *key,
                          const clq_bytes *binary) {
    path draft = path_of(folder, key, ".XXXXXX");
    FILE *file = clq_create_unique_file(draft.text);
    if (!file) return;
    const header head = header_of(key, binary);
    const bool written = fwrite(&head, sizeof head, 1, file) == 1 &&
                         fwrite(binary->data, binary->size, 1, file) == 1;
    if (fclose(file) != 0 || !written ||
        !clq_replace_file(draft.text, path_of(folder, key, ".bin").text)) {
        clq_remove_file(draft.text);
    }
    trim(folder, limit);
}
