#include "runtime/direct.h"

#include <stdlib.h>
#include <string.h>

#include "base/crew.h"
#include "base/size.h"
#include "base/system.h"

static void free_with_buffer(cl_mem buffer, void *memory) {
    (void)buffer;
    free(memory);
}

cl_mem clq_direct_allocate(const clq_link *link, cl_ulong flags, int64_t size, const void *contents,
                           clq_status *status) {
    const clq_opencl *cl = link->device->cl;
    void *memory = clq_allocate_pages((size_t)size);
    if (!memory) {
        clq_status_set(status, CLQ_MEMORY_ERROR, "out of device memory");
        status->lacks_room = true;
        return NULL;
    }
    if (contents) memcpy(memory, contents, (size_t)size);
    cl_int code;
    cl_mem buffer = cl->CreateBuffer(link->opencl, flags | CLQ_CL_MEM_USE_HOST_PTR, (size_t)size,
                                     memory, &code);
    if (clq_opencl_ok(status, code, "clCreateBuffer") &&
        CLQ_CALL(status, cl, SetMemObjectDestructorCallback, buffer, free_with_buffer, memory)) {
        return buffer;
    }
    if (buffer) cl->ReleaseMemObject(buffer);
    free(memory);
    return NULL;
}

void clq_direct_begin(clq_link *link, clq_stream own, int processors) {
    clq_crew_hire((int)clq_min(link->device->compute_units, processors));
    link->direct.stream = own;
}

void clq_direct_end(clq_link *link) { link->direct.stream = NULL; }

void clq_direct_note_command(clq_link *link, clq_stream stream) {
    if (stream == link->direct.stream) link->direct.commands++;
}

int64_t clq_direct_commands_so_far(const clq_link *link) { return link->direct.commands; }

/* If threads race here, the stream counts as busy until the next wait, which does no harm. */
void clq_direct_note_over(clq_link *link, clq_stream stream, int64_t so_far) {
    if (stream == link->direct.stream) link->direct.over = so_far;
}

bool clq_direct_is_idle(const clq_link *link, clq_stream stream) {
    const int64_t over = link->direct.over;
    return stream && stream == link->direct.stream && over == link->direct.commands;
}

static char *address_of(const clq_link *link, cl_mem buffer) {
    char *address = NULL;
    link->device->cl->GetMemObjectInfo(buffer, CLQ_CL_MEM_HOST_PTR, sizeof address,
                                       (void *)&address, NULL);
    return address;
}

char *clq_direct_address(const clq_link *link, clq_stream stream, clq_range range) {
    char *start = clq_direct_is_idle(link, stream) ? address_of(link, (cl_mem)range.memory) : NULL;
    return start ? start + range.offset : NULL;
}

clq_entry_point clq_entry_point_hold(uint64_t address, const clq_dispatch *dispatch) {
    const size_t size = (size_t)dispatch->count * sizeof *dispatch->values;
    clq_entry_point entry = {NULL, clq_library_holding(address)};
    if (entry.library) memcpy((void *)&entry.function, &address, sizeof entry.function);
    if (entry.function && entry.function(1, 3, NULL) != 3 * size + 1) entry.function = NULL;
    return entry;
}

void clq_entry_point_release(const clq_entry_point *entry) {
    if (entry->library) clq_library_release(entry->library);
}

typedef struct {
    _Alignas(16) int64_t arguments[CLQ_MAX_KERNEL_ARGUMENTS][2];
    clq_entry_function *function;
    size_t groups;
} call;

static void call_for_group(const void *argument, int64_t group) {
    const call *own = argument;
    own->function((size_t)group, own->groups, own->arguments);
}

bool clq_direct_call(clq_link *link, const clq_entry_point *entry, const clq_dispatch *dispatch) {
    call own;
    own.function = entry->function;
    own.groups = dispatch->global_size;
    memcpy(own.arguments, dispatch->values, (size_t)dispatch->count * sizeof *own.arguments);
    for (int i = 0; i < dispatch->count; i++) {
        if (!(dispatch->buffers >> i & 1U)) continue;
        cl_mem buffer;
        memcpy((void *)&buffer, dispatch->values[i], sizeof(cl_mem));
        own.arguments[i][0] = (intptr_t)address_of(link, buffer);
        if (!own.arguments[i][0]) return false;
    }
    clq_crew_run(
        &(clq_crew_job){call_for_group, &own, (int64_t)own.groups, link->device->compute_units});
    link->direct.calls++;
    return true;
}
