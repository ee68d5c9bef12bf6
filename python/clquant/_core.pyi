from collections.abc import Callable
from typing import Any, NewType, TypeAlias, TypedDict

ContextHandle = NewType("ContextHandle", object)
BufferHandle = NewType("BufferHandle", object)
CallHandle = NewType("CallHandle", object)
QueueHandle = NewType("QueueHandle", object)
MemoHandle = NewType("MemoHandle", object)
EventHandle = NewType("EventHandle", object)
ExecutableHandle = NewType("ExecutableHandle", object)
LaunchableHandle = NewType("LaunchableHandle", object)

# the fields of `View` in _runtime/_view.py
View: TypeAlias = tuple[BufferHandle | None, str, tuple[int, ...], tuple[int, ...], int, int]

# a tile's rows and columns, the splits of K, and the kernel's form
Choice: TypeAlias = tuple[int, int, int, int]

# a further queue, and a new event that a run on it fills in
Ticket: TypeAlias = tuple[QueueHandle, EventHandle]

class DeviceError(RuntimeError): ...
class NoDeviceError(DeviceError): ...

class BuildError(DeviceError):
    log: str

class DeviceFacts(TypedDict):
    name: str
    vendor: str
    kind: str
    driver_version: str
    target: str
    features: str  # separated by spaces
    rank: int
    lacks: str | None  # what makes it unusable

def load_devices(
    search_system: bool, drivers: tuple[bytes, ...], spare_drivers: tuple[bytes, ...], /
) -> list[DeviceFacts]: ...
def create_context(
    index: int,
    launcher: str,
    direct_processors: int,
    cache_folder: bytes,
    cache_limit: int,
    simulated_kind: str | None,
    /,
) -> ContextHandle: ...
def open_journal(path: bytes, /) -> None: ...
def kernel_sources() -> dict[str, str]: ...
def device_limits(index: int, /) -> dict[str, Any]: ...
def offered_variants(context: ContextHandle, op: str, /) -> list[str]: ...
def finish(context: ContextHandle, /) -> None: ...
def is_lost(context: ContextHandle, /) -> bool: ...

# The thread in which signal handlers run. Also has the process wait for devices before it exits.
def start_threads(main_thread: int, /) -> None: ...
def finish_at_exit(context: ContextHandle, /) -> None: ...

# Nothing is released from now on, and the process does not wait before it exits.
def give_up_drivers() -> None: ...
def program_count(context: ContextHandle, /) -> int: ...
def buffers_made(context: ContextHandle, /) -> int: ...
def direct_calls_made(context: ContextHandle, /) -> int: ...

# For tests. Gives idle buffers back to the driver, and tells the bytes of those in use.
def drain_pool(context: ContextHandle, /) -> int: ...

# For tests, which cut small calls into parts. Gives the limit as it was.
def swap_workspace_limit(context: ContextHandle, limit: int, /) -> int: ...
def allocate(context: ContextHandle, size: int, exactly: bool = False, /) -> BufferHandle: ...
def buffer_size(buffer: BufferHandle, /) -> int: ...

# the cl_platform_id, cl_context and cl_command_queue, whether any ICD loader can use them, and
# whether one that came later cannot
def opencl_handles(context: ContextHandle, /) -> tuple[int, int, int, bool, bool]: ...

# its cl_mem, which never returns to the pool
def share_buffer(buffer: BufferHandle | None, /) -> int: ...

# A buffer for a cl_mem, and the offset of that in it. Dropping it waits if there is an `owner`.
def adopt_buffer(
    context: ContextHandle, memory: int, owner: object | None, /
) -> tuple[BufferHandle, int]: ...

# each row of the table in csrc/base/format.h, by the names of its fields
def elements() -> list[dict[str, Any]]: ...

# `arguments` maps the operator's own names, "out", "second_out" and "variant" to NumPy arrays,
# Views and options. `label` opens each message.
def check(op: str, label: str, arguments: dict[str, Any], /) -> list[View]: ...

# NumPy arrays if `to_host`, else Views; nothing if there is an "out".
def run(
    context: ContextHandle,
    op: str,
    label: str,
    arguments: dict[str, Any],
    to_host: bool,
    choice: Choice = ...,
    /,
) -> list[Any]: ...

# how many calls this thread has planned
def run_count() -> int: ...

# `state_of` names the attribute that stands for an object of some type in a key, if any does.
def start_repeats(
    array: type,
    resident: type,
    view: type,
    current_context: Callable[[], object],
    state_of: Callable[[type], str | None],
    /,
) -> None: ...

# A Context holds one as `_memo`. Its size is its entries and their bytes.
def create_memo(context: ContextHandle, /) -> MemoHandle: ...
def clear_memo(memo: MemoHandle, /) -> None: ...
def memo_size(memo: MemoHandle, /) -> tuple[int, int]: ...

# The result, if the call was recorded. Otherwise True if it is due to be admitted, or None.
def repeat(
    describe: object, args: tuple[Any, ...], kwargs: dict[str, Any], ticket: Ticket | None = None, /
) -> Any: ...

# Notes the call, with the values of its host arrays but for the arguments whose bits are set.
def admit(
    describe: object, args: tuple[Any, ...], kwargs: dict[str, Any], free_arguments: int, /
) -> None: ...

# `run(*run_arguments)` of an admitted call. `out` is the index of the argument to return, or -1.
def run_and_record(
    describe: object,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    out: int,
    run_arguments: tuple[Any, ...],
    /,
) -> list[Any]: ...

# Keeps a configured call's plan for an admitted call that it was configured from.
def record(
    describe: object,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    out: int,
    call: CallHandle,
    label: str,
    /,
) -> None: ...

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

# the size of all its buffers, the operands' and the results' among them
def held_bytes(call: CallHandle, /) -> int: ...

# False, with nothing done, if another run of it is under way and cannot share its workspace.
def run_configured(call: CallHandle, label: str, ticket: Ticket | None = None, /) -> bool: ...
def create_event() -> EventHandle: ...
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

# An operator, a label, its arguments, the values that some of those view, the values of its
# results, and a choice. csrc/graph/graph.h explains the words.
NodeData: TypeAlias = tuple[str, str, dict[str, Any], dict[str, int], tuple[int, ...], Choice]

# the values' sizes, how many are inputs, the nodes, and each output's value and view
GraphData: TypeAlias = tuple[
    tuple[int, ...], int, tuple[NodeData, ...], tuple[tuple[int, View], ...]
]

def build_graph(
    context: ContextHandle,
    graph: GraphData,
    inputs: tuple[View, ...],
    fuses: bool,
    siblings: tuple[ExecutableHandle, ...],
    /,
) -> ExecutableHandle: ...

# of the nodes that are left by the passes that need no device
def graph_labels(graph: GraphData, fuses: bool, /) -> list[str]: ...

# each node's label, shape, type, variant, count of launches and members, one to a line; the
# launches; the arena's size
def describe_graph(
    executable: ExecutableHandle, /
) -> tuple[
    list[tuple[str, tuple[int, ...], str, str, int, str]], list[tuple[str, str, int, int]], int
]: ...

# `arrays` are NumPy's or views: the inputs, and then the outputs' places if `to_host` is None. It
# gives the new results, or None with nothing done unless each array is dense and fits its port.
# It also declines outputs' places that overlap an input, or that a guard must leave untouched.
def run_graph(
    executable: ExecutableHandle, arrays: tuple[Any, ...], to_host: bool | None, /
) -> list[Any] | None: ...

# For tests. From each block's size, first and last time and whether it starts a bank, to its bank
# and offset.
def lay_out(
    blocks: list[tuple[int, int, int, bool]], largest_bank: int, /
) -> list[tuple[int, int]]: ...

# The rest serves the CUDA launcher.
def cuda_ordinal(index: int, /) -> int: ...
def own_stream(context: ContextHandle, /) -> int: ...

# Between a DLPack capsule and the fields of `Tensor` in _runtime/_dlpack.py.
def read_capsule(capsule: object, /) -> tuple[Any, ...]: ...
def make_capsule(tensor: tuple[Any, ...], is_versioned: bool, /) -> object: ...

# A buffer for the allocation, and the address's offset in it. Dropping it waits, and drops `owner`.
def adopt_address(
    context: ContextHandle, address: int, read_only: bool, owner: object, /
) -> tuple[BufferHandle, int]: ...

# Its address, and whether it is read-only. Unless `stream` is -1, that follows the buffer's uses.
def lend_buffer(buffer: BufferHandle | None, stream: int, /) -> tuple[int, bool]: ...
def placeholder(context: ContextHandle, size: int, /) -> BufferHandle: ...

# It also gives the size of the workspace, and whether a launch waits.
def make_launchable(
    context: ContextHandle,
    op: str,
    label: str,
    arguments: dict[str, Any],
    arrays: tuple[View, ...],
    choice: Choice,
    /,
) -> tuple[LaunchableHandle, int, bool]: ...
def launch(
    launchable: LaunchableHandle, stream: int, workspace: int, /, *addresses: int
) -> None: ...
