/* Program binaries on disk. The cache is only ever a shortcut: any fault in it reads as a miss. */
#ifndef CLQ_RUNTIME_DISK_CACHE_H
#define CLQ_RUNTIME_DISK_CACHE_H

#include <stddef.h>
#include <stdint.h>

typedef struct {
    char *data;
    size_t size;
} clq_bytes;

/* The caller frees the data, which is NULL for a miss. */
clq_bytes clq_disk_cache_load(const char *folder, const char *key);
/* Then keeps the cache's files within `limit` bytes. */
void clq_disk_cache_store(const char *folder, int64_t limit, const char *key,
                          const clq_bytes *binary);
/* Keeps other processes from building the same program. One that has stalled is not waited for. */
int clq_disk_cache_claim(const char *folder, const char *key);
void clq_disk_cache_release(const char *folder, const char *key, int claim);

#endif
