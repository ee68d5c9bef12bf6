#include "graph/sharing.h"

#include <stdlib.h>
#include <string.h>

/* Comparing waits for the device, which a smaller constant is not worth. */
enum { LEAST_SHARED = 4096 };

static bool fetch(const clq_constant *constant, char *bytes, clq_status *status) {
    clq_tensor device = clq_vector_of(CLQ_UINT8, constant->size), host = device;
    device.buffer = constant->buffer;
    host.host = bytes;
    return clq_download(&device, &host, status);
}

static bool is_candidate(const clq_constant *own, const clq_constants *offered, int at) {
    const clq_constant *other = &offered->each[at];
    bool is_new = other->size == own->size && other->buffer->context == own->buffer->context;
    for (int i = 0; is_new && i < at; i++) is_new = offered->each[i].buffer != other->buffer;
    return is_new;
}

/* Leaves `own` as it is if none is equal. */
static bool find_equal(clq_constant *own, const clq_constants *offered, clq_status *status) {
    const size_t size = (size_t)own->size;
    char *bytes = NULL;
    bool ok = true;
    for (int at = 0; ok && at < offered->count; at++) {
        if (!is_candidate(own, offered, at)) continue;
        if (!bytes) {
            bytes = malloc(2 * size);
            if (!bytes) return clq_out_of_memory(status);
            ok = fetch(own, bytes, status);
        }
        ok = ok && fetch(&offered->each[at], bytes + size, status);
        if (ok && memcmp(bytes, bytes + size, size) == 0) {
            *own = offered->each[at];
            break;
        }
    }
    free(bytes);
    return ok;
}

bool clq_share_constants(clq_plan *plan, clq_constants *own, const clq_constants *offered) {
    int kept = 0;
    for (int at = 0; at < own->count; at++) {
        clq_constant constant = own->each[at];
        clq_use *slot = plan->slots, *end = slot + plan->slot_count;
        while (slot < end && slot->buffer != constant.buffer) slot++;
        if (slot == end || constant.size < LEAST_SHARED) continue;
        if (!find_equal(&constant, offered, plan->status)) return false;
        clq_buffer_retain(constant.buffer);
        clq_buffer_release(slot->buffer);
        *slot = (clq_use){constant.buffer, false};
        own->each[kept++] = constant;
    }
    own->count = kept;
    return true;
}
