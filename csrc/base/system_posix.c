#define _DARWIN_C_SOURCE /* for the count of processors */
#include "base/system.h"

#ifndef _WIN32
#include <dirent.h>
#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <utime.h>

int clq_processor_count(void) { return (int)sysconf(_SC_NPROCESSORS_ONLN); }

void *clq_library_open(const char *name) { return dlopen(name, RTLD_LAZY | RTLD_LOCAL); }

const char *clq_library_error(void) { return dlerror(); }

clq_function clq_library_function(void *library, const char *name) {
    void *symbol = dlsym(library, name);
    clq_function function;
    memcpy((void *)&function, (const void *)&symbol, sizeof function);
    return function;
}

void clq_keeping_signal_handlers(void (*work)(void *), void *argument) {
    enum { STANDARD_SIGNALS = 32 };
    struct sigaction handlers[STANDARD_SIGNALS];
    bool saved[STANDARD_SIGNALS] = {false};
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        /* PoCL needs its SIGFPE handler: division by zero must not stop a kernel. */
        saved[number] = number != SIGFPE && sigaction(number, NULL, &handlers[number]) == 0;
    }
    work(argument);
    for (int number = 1; number < STANDARD_SIGNALS; number++) {
        if (saved[number]) sigaction(number, &handlers[number], NULL);
    }
}

static bool forked;
static void note_fork(void) { forked = true; }
void clq_watch_for_fork(void) { pthread_atfork(NULL, NULL, note_fork); }
bool clq_was_forked(void) { return forked; }

FILE *clq_open_file(const char *path, const char *mode) { return fopen(path, mode); }

bool clq_replace_file(const char *from, const char *to) { return rename(from, to) == 0; }

void clq_remove_file(const char *path) { remove(path); }

FILE *clq_create_unique_file(char *path) {
    const int descriptor = mkstemp(path);
    if (descriptor < 0) return NULL;
    FILE *file = fdopen(descriptor, "wb");
    if (!file) {
        close(descriptor);
        remove(path);
    }
    return file;
}

void clq_list_files(const char *folder, void (*visit)(const clq_file *, void *), void *argument) {
    DIR *listing = opendir(folder);
    if (!listing) return;
    const int descriptor = dirfd(listing);
    for (const struct dirent *entry; descriptor >= 0 && (entry = readdir(listing)) != NULL;) {
        struct stat file;
        if (fstatat(descriptor, entry->d_name, &file, 0) == 0 && S_ISREG(file.st_mode)) {
            visit(&(clq_file){entry->d_name, file.st_size, file.st_mtime}, argument);
        }
    }
    closedir(listing);
}

void clq_touch_file(const char *path) { utime(path, NULL); }
#endif
