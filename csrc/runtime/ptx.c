#include "runtime/ptx.h"

#include <stdlib.h>
#include <string.h>

static const char MARKER[] = "//sm_90a ";
static const char TARGET[] = ".target sm_90";

bool clq_ptx_needs_retargeting(const char *source) { return strstr(source, MARKER) != NULL; }

bool clq_ptx_retarget(clq_bytes *binary, clq_status *status) {
    const char *target = binary->data ? strstr(binary->data, TARGET) : NULL;
    if (!target || !strstr(binary->data, MARKER)) {
        return clq_fail(status, CLQ_BUILD_ERROR, "the driver's binary is not PTX text for sm_90");
    }
    const size_t head = (size_t)(target - binary->data) + strlen(TARGET);
    if (binary->data[head] != 'a') {
        char *longer = realloc(binary->data, binary->size + 2);
        if (!longer) return clq_out_of_memory(status);
        memmove(longer + head + 1, longer + head, binary->size + 1 - head);
        longer[head] = 'a';
        *binary = (clq_bytes){longer, binary->size + 1};
    }
    for (char *marker = strstr(binary->data, MARKER); marker; marker = strstr(marker, MARKER)) {
        memset(marker, ' ', strlen(MARKER));
    }
    return true;
}
