#include "runtime/journal.h"

#include <stdatomic.h>

#include "base/system.h"

static _Atomic(FILE *) journal;

bool clq_journal_open(const char *path) {
    if (!journal) journal = clq_open_file(path, "a");
    return clq_journal_is_open();
}

bool clq_journal_is_open(void) { return journal != NULL; }

void clq_journal_note(const char *event, const char *subject, const char *detail) {
    FILE *file = journal;
    if (!file) return;
    fprintf(file, "%s\t%s\t%s\n", event, subject ? subject : "", detail ? detail : "");
    fflush(file);
}
