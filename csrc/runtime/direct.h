/* Direct calls: how the OpenCL launcher does short work on PoCL without PoCL's queue.
 *
 * A command there wakes the driver's threads, which then wake the caller, and that takes longer
 * than many kernels do. But a kernel that PoCL has compiled is a function in this process, and it
 * tells its address when asked (kernels/common/entry.h). So the caller and the crew (base/crew.h)
 * call it, once for each work-group. The buffers are memory that the core has allocated itself, so
 * it knows their addresses too.
 *
 * Only the context's own stream is bypassed, and only while it is idle, so the order is kept. */
#ifndef CLQ_RUNTIME_DIRECT_H
#define CLQ_RUNTIME_DIRECT_H

#include "runtime/launcher.h"

/* For a device that `has_callable_kernels`. The memory is freed when the buffer is. */
cl_mem clq_direct_allocate(const clq_link *link, cl_ulong flags, int64_t size, const void *contents,
                           clq_status *status);

/* Direct calls must end for good before anyone else may enqueue on that stream. The crew spins, so
 * it has no more threads than the processors that this process can keep busy. */
void clq_direct_begin(clq_link *link, clq_stream own, int processors);
void clq_direct_end(clq_link *link);

/* The first follows any command that later ones must wait for. The others go round any wait that
 * covers the stream's commands so far. */
void clq_direct_note_command(clq_link *link, clq_stream stream);
int64_t clq_direct_commands_so_far(const clq_link *link);
void clq_direct_note_over(clq_link *link, clq_stream stream, int64_t so_far);

bool clq_direct_is_idle(const clq_link *link, clq_stream stream);

/* Where the host may use the range right now. NULL if it must go through the driver. */
char *clq_direct_address(const clq_link *link, clq_stream stream, clq_range range);

typedef size_t clq_entry_function(size_t group, size_t groups, const void *arguments);

/* A kernel's entry, and a hold on its library, which PoCL would unload to make room for others. */
typedef struct {
    clq_entry_function *function;
    void *library;
} clq_entry_point;

/* The function is NULL unless the address lies in a library, and a call of it shows that both sides
 * pass and lay out arguments alike. */
clq_entry_point clq_entry_point_hold(uint64_t address, const clq_dispatch *dispatch);
void clq_entry_point_release(const clq_entry_point *entry);

/* False, with nothing done, if some buffer's address is not known. The stream must be idle. */
bool clq_direct_call(clq_link *link, const clq_entry_point *entry, const clq_dispatch *dispatch);

#endif
