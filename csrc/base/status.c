#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void clq_status_set(clq_status *status, clq_code code, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(status->message, sizeof status->message, format, values);
    va_end(values);
    status->code = code;
    status->lacks_room = status->refuses_group = false;
}

void clq_status_clear(clq_status *status) {
    free(status->log);
    status->log = NULL;
    status->code = CLQ_OK;
    status->lacks_room = status->refuses_group = false;
    status->message[0] = '\0';
}
