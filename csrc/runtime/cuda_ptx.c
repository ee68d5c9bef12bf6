#include "runtime/cuda_ptx.h"

#include <stdlib.h>
#include <string.h>

static const char REGISTER[] = "%envreg";

static const char *replacement_of(long number) {
    enum { GROUP_OFFSET = 0, ITEM_OFFSET = 3, GROUP_COUNT = 6 };
    if (number == GROUP_OFFSET || number == ITEM_OFFSET) return "0";
    return number == GROUP_COUNT ? "%nctaid.x" : NULL;
}

/* `text` has room for any replacement. */
static bool translate(char *text, clq_status *status) {
    if (!strstr(text, ".entry"))
        return clq_fail(status, CLQ_BUILD_ERROR, "the OpenCL driver's binary is not PTX text");
    for (char *at = strstr(text, REGISTER); at; at = strstr(at, REGISTER)) {
        char *end;
        const long number = strtol(at + strlen(REGISTER), &end, 10);
        const char *replacement = replacement_of(number);
        if (!replacement) {
            return clq_fail(status, CLQ_BUILD_ERROR,
                            "a kernel reads %%envreg%ld, which only OpenCL sets. Use the launcher "
                            "\"opencl\"",
                            number);
        }
        memmove(at + strlen(replacement), end, strlen(end) + 1);
        for (; *replacement; replacement++) *at++ = *replacement;
    }
    return true;
}

char *clq_ptx_for_cuda(const clq_bytes *binary, clq_status *status) {
    char *text = calloc(binary->size + binary->size / strlen(REGISTER) + 1, 1);
    if (!text) {
        (void)clq_out_of_memory(status);
        return NULL;
    }
    if (binary->size) memcpy(text, binary->data, binary->size);
    if (translate(text, status)) return text;
    free(text);
    return NULL;
}
