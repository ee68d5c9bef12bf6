/* What only direct calls need, which are made only on Linux. */
#define _GNU_SOURCE /* for dladdr and madvise */
#include "base/system.h"

#include <stdlib.h>

#ifdef __linux__
#include <dlfcn.h>
#include <sys/mman.h>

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
#else
void *clq_library_holding(uint64_t address) { return (void)address, NULL; }
void clq_library_release(void *library) { (void)library; }
void *clq_allocate_pages(size_t size) { return (void)size, NULL; }
#endif
