/* What only direct calls need, which are made only on Linux. */
#define _GNU_SOURCE /* for dladdr, flock and madvise */
#include "base/system.h"

#include <stdlib.h>

#ifdef __linux__
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

void *clq_library_holding(uint64_t address) {
    Dl_info found;
    const void *place = (const void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
    return dladdr(place, &found) ? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
}

void clq_library_release(void *library) { dlclose(library); }

void *clq_allocate_pages(size_t size) {
    enum { VECTOR = 128, HUGE_PAGE = 2 << 20 };
    void *memory;
    if (posix_memalign(&memory, size < HUGE_PAGE ? VECTOR : HUGE_PAGE, size) != 0) return NULL;
    if (size >= HUGE_PAGE) madvise(memory, size, MADV_HUGEPAGE);
    return memory;
}

int clq_claim_file(const char *path, int milliseconds) {
    enum { STEP = 20 };
    const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (file < 0) return -1;
    for (; flock(file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && milliseconds > 0;
         milliseconds -= STEP) {
        clq_sleep(STEP);
    }
    return file;
}

void clq_release_file(int claim, const char *path) {
    if (claim < 0) return;
    unlink(path);
    flock(claim, LOCK_UN); /* which closing would not do while a forked child has it too */
    close(claim);
}
#else
int clq_claim_file(const char *path, int milliseconds) {
    return (void)path, (void)milliseconds, -1;
}
void clq_release_file(int claim, const char *path) { (void)claim, (void)path; }
void *clq_library_holding(uint64_t address) { return (void)address, NULL; }
void clq_library_release(void *library) { (void)library; }
void *clq_allocate_pages(size_t size) { return (void)size, NULL; }
#endif
