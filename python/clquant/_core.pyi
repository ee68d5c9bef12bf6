from typing import Any, NewType, TypeAlias

ContextHandle = NewType("ContextHandle", object)
BufferHandle = NewType("BufferHandle", object)
CallHandle = NewType("CallHandle", object)

# buffer (None if only described), dtype name, shape, strides and offset in bytes, weight layout
View: TypeAlias = tuple[BufferHandle | None, str, tuple[int, ...], tuple[int, ...], int, int]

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
def allocate(context: ContextHandle, size: int, /) -> BufferHandle: ...

# `arguments` maps the operator's own names, "out" and "variant" to NumPy arrays, Views and
# options. `label` opens each message.
def check(op: str, label: str, arguments: dict[str, Any], /) -> list[View]: ...

# NumPy arrays if `to_host`, else Views; nothing if there is an "out".
def run(
    context: ContextHandle, op: str, label: str, arguments: dict[str, Any], to_host: bool, /
) -> list[Any]: ...
def configure(
    context: ContextHandle, op: str, label: str, arguments: dict[str, Any], /
) -> tuple[CallHandle, str, list[View]]: ...
def run_configured(call: CallHandle, label: str, /) -> None: ...
def variants(context: ContextHandle, op: str, /) -> list[str]: ...

# its name and weight layout
def choose_variant(
    context: ContextHandle, op: str, label: str, wanted: str | None, /
) -> tuple[str, int]: ...
