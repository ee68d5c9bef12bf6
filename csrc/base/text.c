#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void clq_text_append(clq_text *text, const char *format, ...) {
    const size_t used = strlen(text->text);
    va_list values;
    va_start(values, format);
    vsnprintf(text->text + used, sizeof text->text - used, format, values);
    va_end(values);
}

bool clq_text_is_full(const clq_text *text) { return strlen(text->text) + 1 == sizeof text->text; }

void clq_text_list(clq_text *text, const char *item, int index, int count) {
    const char *separator = index == count - 1 ? " or " : ", ";
    clq_text_append(text, "%s%s", index == 0 ? "" : separator, item);
}

uint64_t clq_hash(const void *bytes, size_t size) {
    const unsigned char *byte = bytes;
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++) {
        hash = (hash ^ byte[i]) * UINT64_C(0x100000001b3);
    }
    return hash;
}
