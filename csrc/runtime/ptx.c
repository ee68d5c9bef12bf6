#include "runtime/ptx.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

static const char MARKER[] = "//sm_90a ";
static const char DIRECTIVE[] = "//directive ";
static const char TARGET[] = ".target sm_90";

bool clq_ptx_needs_retargeting(const char *source) { return strstr(source, MARKER) != NULL; }

static bool insert(clq_bytes *text, const char *place, const char *words, clq_status *status) {
    const size_t head = (size_t)(place - text->data), length = strlen(words);
    char *longer = realloc(text->data, text->size + length + 1);
    if (!longer) return clq_out_of_memory(status);
    memmove(longer + head + length, longer + head, text->size + 1 - head);
    for (size_t i = 0; i < length; i++) longer[head + i] = words[i];
    *text = (clq_bytes){longer, text->size + length};
    return true;
}

/* Copies the directives out of their comments in the body, to where they belong ahead of it. */
static bool lift_directives(clq_bytes *binary, clq_status *status) {
    clq_text directives = {""};
    for (const char *at = strstr(binary->data, DIRECTIVE); at; at = strstr(at, DIRECTIVE)) {
        at += strlen(DIRECTIVE);
        clq_text_append(&directives, "%.*s\n", (int)strcspn(at, "\n"), at);
    }
    const char *place = strstr(binary->data, ".reqntid");
    return !place || insert(binary, place, directives.text, status);
}

bool clq_ptx_retarget(clq_bytes *binary, clq_status *status) {
    const char *target = binary->data ? strstr(binary->data, TARGET) : NULL;
    if (!target || !strstr(binary->data, MARKER)) {
        return clq_fail(status, CLQ_BUILD_ERROR, "the driver's binary is not PTX text for sm_90");
    }
    const char *suffix = target + strlen(TARGET);
    if (*suffix != 'a' && !insert(binary, suffix, "a", status)) return false;
    for (char *marker = strstr(binary->data, MARKER); marker; marker = strstr(marker, MARKER)) {
        memset(marker, ' ', strlen(MARKER));
    }
    return lift_directives(binary, status);
}
