/* A file is a header and the binary. Drivers abort on a damaged binary, hence the checksum;
 * a file appears by rename, so a reader never sees half of one. */
#include "runtime/disk_cache.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/program.h"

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
    FILE *file = fopen(path_of(folder, key, ".bin").text, "rb");
    if (!file) return binary;
    if (!read_entry(file, key, &binary)) {
        free(binary.data);
        binary = (clq_bytes){0};
    }
    fclose(file);
    return binary;
}

void clq_disk_cache_store(const char *folder, const char *key, const clq_bytes *binary) {
    path draft = path_of(folder, key, ".XXXXXX");
    FILE *file = clq_create_unique_file(draft.text);
    if (!file) return;
    const header head = header_of(key, binary);
    const bool written = fwrite(&head, sizeof head, 1, file) == 1 &&
                         fwrite(binary->data, binary->size, 1, file) == 1;
    if (fclose(file) != 0 || !written ||
        rename(draft.text, path_of(folder, key, ".bin").text) != 0) {
        remove(draft.text);
    }
}
