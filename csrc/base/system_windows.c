#include "base/system.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/utime.h>
#include <windows.h>

enum { LONGEST_PATH = 4096 };

typedef struct {
    wchar_t text[LONGEST_PATH];
} wide_text;

/* Empty if it does not fit, which names no file. */
static wide_text widened(const char *text) {
    wide_text wide;
    if (!MultiByteToWideChar(CP_UTF8, 0, text, -1, wide.text, LONGEST_PATH)) wide.text[0] = 0;
    return wide;
}

int clq_processor_count(void) { return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS); }

static _Thread_local char library_error[512];

void *clq_library_open(const char *name) {
    if (!name) return GetModuleHandleW(NULL);
    HMODULE library = LoadLibraryW(widened(name).text);
    if (!library) {
        const DWORD code = GetLastError();
        snprintf(library_error, sizeof library_error, "%s: %s (error %lu)", name,
                 code == ERROR_MOD_NOT_FOUND ? "no such file, or it lacks a DLL" : "cannot load it",
                 code);
    }
    return library;
}

const char *clq_library_error(void) { return library_error; }

clq_function clq_library_function(void *library, const char *name) {
    return (clq_function)GetProcAddress(library, name);
}

/* Windows has no fork, and its C libraries each keep signal handlers of their own. */
void clq_keeping_signal_handlers(void (*work)(void *), void *argument) { work(argument); }
void clq_watch_for_fork(void) {}
bool clq_was_forked(void) { return false; }

FILE *clq_open_file(const char *path, const char *mode) {
    return _wfopen(widened(path).text, widened(mode).text);
}

bool clq_replace_file(const char *from, const char *to) {
    return MoveFileExW(widened(from).text, widened(to).text, MOVEFILE_REPLACE_EXISTING);
}

void clq_remove_file(const char *path) { DeleteFileW(widened(path).text); }

FILE *clq_create_unique_file(char *path) {
    static atomic_uint made;
    const unsigned long number = GetCurrentProcessId() << 8 ^ atomic_fetch_add(&made, 1);
    snprintf(path + strlen(path) - strlen("XXXXXX"), sizeof "XXXXXX", "%06lx", number & 0xFFFFFF);
    const int descriptor = _wopen(widened(path).text, _O_CREAT | _O_EXCL | _O_WRONLY | _O_BINARY,
                                  _S_IREAD | _S_IWRITE);
    if (descriptor < 0) return NULL;
    FILE *file = _fdopen(descriptor, "wb");
    if (!file) {
        _close(descriptor);
        clq_remove_file(path);
    }
    return file;
}

void clq_list_files(const char *folder, void (*visit)(const clq_file *, void *), void *argument) {
    char pattern[LONGEST_PATH];
    if (snprintf(pattern, sizeof pattern, "%s/*", folder) >= LONGEST_PATH) return;
    struct _wfinddata64_t file;
    const intptr_t listing = _wfindfirst64(widened(pattern).text, &file);
    if (listing == -1) return;
    do {
        char name[4 * MAX_PATH];
        if (!(file.attrib & _A_SUBDIR) &&
            WideCharToMultiByte(CP_UTF8, 0, file.name, -1, name, sizeof name, NULL, NULL)) {
            visit(&(clq_file){name, file.size, file.time_write}, argument);
        }
    } while (_wfindnext64(listing, &file) == 0);
    _findclose(listing);
}

void clq_touch_file(const char *path) { _wutime(widened(path).text, NULL); }
#endif
