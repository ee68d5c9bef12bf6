"""Which launcher a context uses, and the core's side of the context."""

from __future__ import annotations

import functools
import os
import sys
import threading
from typing import Literal, NamedTuple, TypeAlias, get_args

from clquant import _core
from clquant._runtime import _installation, _processors
from clquant._runtime._devices import Device

Launcher: TypeAlias = Literal["opencl", "cuda"]


class Opened(NamedTuple):
    handle: _core.ContextHandle
    memo: _core.MemoHandle


# These stay open for good, since another library's graph may run their kernels at any time.
_cuda_contexts: dict[int, Opened] = {}
_lock = threading.Lock()


def is_nvidia(device: Device) -> bool:
    return device.target.startswith("sm_")


def is_preferred_by_user() -> bool:
    return bool(_installation.setting("CLQUANT_LAUNCHER"))


def preferred() -> Launcher:
    name = _installation.setting("CLQUANT_LAUNCHER") or "opencl"
    for launcher in get_args(Launcher):
        if name.lower() == launcher:
            return launcher  # type: ignore[no-any-return]
    raise ValueError(f"CLQUANT_LAUNCHER must be opencl or cuda, not {name!r}. Correct or unset it")


def calls_directly() -> bool:
    value = _installation.setting("CLQUANT_DIRECT_CALLS") or "on"
    if value.lower() not in ("on", "off"):
        raise ValueError(
            f"CLQUANT_DIRECT_CALLS must be on or off, not {value!r}. Correct or unset it"
        )
    return value.lower() == "on"


def chosen(device: Device, wanted: Launcher | None) -> Launcher:
    """The variable speaks only for the devices that have a choice."""
    if wanted is None:
        launcher = preferred()
        return launcher if is_nvidia(device) else "opencl"
    if wanted not in get_args(Launcher):
        raise ValueError(f'Context: launcher must be "opencl" or "cuda", not {wanted!r:.60}')
    return wanted


@functools.cache
def cuda_ordinal(device: Device) -> int:
    """The CUDA driver's number for the device. A `DeviceError` says why there is none."""
    return _core.cuda_ordinal(device._index)


def _open(device: Device, launcher: Launcher, simulated_kind: str | None) -> Opened:
    cache = _installation.cache_folder(), _installation.cache_limit()
    processors = _processors.usable() if calls_directly() else 0
    handle = _core.create_context(device._index, launcher, processors, *cache, simulated_kind)
    return Opened(handle, _core.create_memo(handle))


def opened(device: Device, launcher: Launcher, simulated_kind: str | None) -> Opened:
    """The "cuda" contexts of one GPU are one to the core, so they share their arrays."""
    if launcher == "opencl":
        return _open(device, launcher, simulated_kind)
    with _lock:
        shared = _cuda_contexts.get(device._index)
        if shared is None or _core.is_lost(shared.handle):
            shared = _cuda_contexts[device._index] = _open(device, launcher, None)
        return shared


def _renew_lock() -> None:
    """A fork may catch the lock held, and the child must reach its error instead of hanging."""
    global _lock
    _lock = threading.Lock()
    _cuda_contexts.clear()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_renew_lock)
