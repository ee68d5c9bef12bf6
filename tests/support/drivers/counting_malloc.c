/* Preloaded, it counts the allocations that code between two addresses asks glibc for. */
#include <stddef.h>

void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

size_t watched[2];
_Atomic long allocations;

static void note(const void *caller) {
    if (watched[0] <= (size_t)caller && (size_t)caller < watched[1]) allocations++;
}

void *malloc(size_t size) {
    note(__builtin_return_address(0));
    return __libc_malloc(size);
}

void *calloc(size_t count, size_t size) {
    note(__builtin_return_address(0));
    return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size) {
    note(__builtin_return_address(0));
    return __libc_realloc(old, size);
}
