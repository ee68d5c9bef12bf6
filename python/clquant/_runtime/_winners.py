"""The file that keeps the tuner's winners. docs/guides/tuning.md gives its format."""

from __future__ import annotations

import functools
import json
import sys
import warnings
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from clquant import _core
from clquant._runtime import _installation

FORMAT_VERSION = 1
# A signature opens with the name of an operator of the core. These had others in earlier releases.
_RENAMED = {"conv2d_real": "conv2d_float"}


class Winner(NamedTuple):
    variant: str
    choice: _core.Choice


# By operator, and then by signature, so that untuned operators need no signature.
Winners: TypeAlias = dict[str, dict[str, Winner]]


class _OtherVersionError(Exception):
    pass


def _devices_in(path: Path) -> dict[str, Any]:
    """A file that is missing or damaged holds none."""
    try:
        contents = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError, RecursionError):
        return {}
    if not isinstance(contents, dict) or type(contents.get("version")) is not int:
        return {}
    if contents["version"] != FORMAT_VERSION:
        raise _OtherVersionError(f"its version is {contents['version']}, not {FORMAT_VERSION}")
    devices = contents.get("devices")
    listed = devices.items() if isinstance(devices, dict) else ()
    return {device: entries for device, entries in listed if isinstance(entries, dict)}


def _winner(entry: Any) -> Winner | None:
    match entry:
        case {"variant": str(variant), "choice": [int(), int(), int(), int()] as choice}:
            if all(0 <= number < 2**31 for number in choice):
                return Winner(variant, tuple(choice))
    return None


def add(winners: Winners, signature: str, winner: Winner) -> None:
    op, space, arguments = signature.partition(" ")
    op = _RENAMED.get(op, op)
    winners.setdefault(op, {})[op + space + arguments] = winner


@functools.cache
def of_device(device: str) -> Winners:
    """Read once in a process. All the device's contexts share the result."""
    path = _installation.tuning_file()
    try:
        entries = _devices_in(path).get(device, {}) if path else {}
    except (OSError, _OtherVersionError):
        entries = {}
    winners: Winners = {}
    for signature, entry in entries.items():
        if winner := _winner(entry):
            add(winners, signature, winner)
    return winners


def _hold_until_closed(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX)


def _merge(path: Path, device: str, signature: str, winner: Winner) -> None:
    """Writers take turns, so none loses another's winners. Readers see the old file or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{path.name}.new")
    with path.with_name(f"{path.name}.lock").open("a") as lock:
        _hold_until_closed(lock.fileno())
        devices = _devices_in(path)
        devices.setdefault(device, {})[signature] = winner._asdict()
        contents = {"version": FORMAT_VERSION, "devices": devices}
        draft.write_text(json.dumps(contents, indent=1) + "\n")
        draft.replace(path)


def save(device: str, signature: str, winner: Winner) -> Path | None:
    """The file, if the winner is in it now."""
    path = _installation.tuning_file()
    try:
        if path:
            _merge(path.resolve(), device, signature, winner)
    except (OSError, _OtherVersionError) as error:
        warnings.warn(
            f"tune: the winner lasts for this process only, since {path} cannot be updated: "
            f"{error}. Set CLQUANT_TUNING to another file",
            stacklevel=4,
        )
        return None
    return path
