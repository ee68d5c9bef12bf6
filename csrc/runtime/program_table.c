#include "runtime/program_table.h"

#include <stdlib.h>
#include <string.h>

void clq_programs_init(clq_programs *programs, const char *cache_folder, int64_t cache_limit) {
    clq_mutex_init(&programs->lock);
    clq_mutex_init(&programs->build_lock);
    programs->cache_limit = cache_limit;
    if (cache_folder && strlen(cache_folder) < sizeof programs->cache_folder) {
        memcpy(programs->cache_folder, cache_folder, strlen(cache_folder) + 1);
    }
}

void clq_programs_release(clq_programs *programs, clq_link *link) {
    for (int bucket = 0; bucket < CLQ_PROGRAM_BUCKETS; bucket++) {
        while (programs->buckets[bucket]) {
            clq_program *program = programs->buckets[bucket];
            programs->buckets[bucket] = program->next;
            CLQ_LAUNCHER(link, unload, program->kernel);
            free(program);
        }
    }
    clq_mutex_destroy(&programs->build_lock);
    clq_mutex_destroy(&programs->lock);
}

static clq_program **bucket_of(clq_programs *programs, const clq_text *options) {
    return &programs->buckets[clq_hash(options->text, strlen(options->text)) % CLQ_PROGRAM_BUCKETS];
}

clq_program *clq_programs_find(clq_programs *programs, const char *path, const clq_text *options) {
    clq_lock(&programs->lock);
    clq_program *program = *bucket_of(programs, options);
    while (program && (strcmp(program->path, path) != 0 ||
                       strcmp(program->options.text, options->text) != 0)) {
        program = program->next;
    }
    clq_unlock(&programs->lock);
    return program;
}

void clq_programs_add(clq_programs *programs, clq_program *program) {
    clq_lock(&programs->lock);
    clq_program **bucket = bucket_of(programs, &program->options);
    program->next = *bucket;
    *bucket = program;
    programs->count++;
    clq_unlock(&programs->lock);
}
