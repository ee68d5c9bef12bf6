from typing import Any, NewType, TypeAlias

ContextHandle = NewType("ContextHandle", object)
BufferHandle = NewType("BufferHandle", object)
CallHandle = NewType("CallHandle", object)
QueueHandle = NewType("QueueHandle", object)
EventHandle = NewType("EventHandle", object)

# buffer (None if only described), dtype name, shape, strides and offset in bytes, weight layout
View: TypeAlias = tuple[BufferHandle | None, str, tuple[int, ...], tuple[int, ...], int, int]

# a tile's rows and columns, the splits of K, and the kernel's form
Choice: TypeAlias = tuple[int, int, int, int]

class DeviceError(RuntimeError): ...
class NoDeviceError(DeviceError): ...

class BuildError(DeviceError):
    log: str

# name, vendor, kind, driver version, target, features separated by spaces, rank
def load_devices(
    search_system: bool, drivers: tuple[bytes, ...], spare_drivers: tuple[bytes, ...], /
) -> list[tuple[str, str, str, str, str, str, int]]: ...
def create_context(
    index: int, cache_folder: bytes, simulated_kind: str | None, /
) -> ContextHandle: ...
def finish(context: ContextHandle, /) -> None: ...
def program_count(context: ContextHandle, /) -> int: ...
def allocate(context: ContextHandle, size: int, exactly: bool = False, /) -> BufferHandle: ...
def buffer_size(buffer: BufferHandle, /) -> int: ...

# the cl_platform_id, cl_context and cl_command_queue, and whether any ICD loader can use them
def opencl_handles(context: ContextHandle, /) -> tuple[int, int, int, bool]: ...

# its cl_mem, which never returns to the pool
def share_buffer(buffer: BufferHandle | None, /) -> int: ...

# A buffer for a cl_mem, and the offset of that in it. Dropping it waits if there is an `owner`.
def adopt_buffer(
    context: ContextHandle, memory: int, owner: object | None, /
) -> tuple[BufferHandle, int]: ...

# `arguments` maps the operator's own names, "out", "second_out" and "variant" to NumPy arrays,
# Views and options. `label` opens each message.
def check(op: str, label: str, arguments: dict[str, Any], /) -> list[View]: ...

# NumPy arrays if `to_host`, else Views; nothing if there is an "out".
def run(
    context: ContextHandle, op: str, label: str, arguments: dict[str, Any], to_host: bool, /
) -> list[Any]: ...

# `window` has a start and a stop for each axis. `hints` are the local size, the batch modifier and
# a choice, or zeros. Gives the variant, whether the call is parallelisable, the results, and the
# choices on offer.
def configure(
    context: ContextHandle,
    op: str,
    label: str,
    arguments: dict[str, Any],
    window: tuple[tuple[int, int], ...] | None,
    hints: tuple[int, int, Choice],
    /,
) -> tuple[CallHandle, str, bool, list[View], list[Choice]]: ...

# kernel, options, global size, local size, largest local size or 0 if it is fixed, is the main one
def launches(call: CallHandle, /) -> list[tuple[str, str, int, int, int, bool]]: ...
def run_configured(
    call: CallHandle, label: str, queue: QueueHandle | None, /
) -> EventHandle | None: ...
def create_queue(context: ContextHandle, profiling: bool, /) -> QueueHandle: ...
def finish_queue(queue: QueueHandle, /) -> None: ...
def poll_event(event: EventHandle, /) -> bool: ...

# when it was queued, submitted, started and ended, if `timed`
def wait_for_event(event: EventHandle, timed: bool, /) -> tuple[int, int, int, int]: ...
def variants(context: ContextHandle, op: str, /) -> list[str]: ...

# its name and weight layout
def choose_variant(
    context: ContextHandle, op: str, label: str, wanted: str | None, /
) -> tuple[str, int]: ...
