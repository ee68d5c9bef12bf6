"""The file that keeps the tuner's winners. docs/guides/tuning.md gives its format."""

from __future__ import annotations

import functools
import json
import os
import re
import sys
import warnings
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from clquant import _core
from clquant._base import _writing
from clquant._runtime import _installation

FORMAT_VERSION = 1
# A signature opens with the name of an operator of the core. These had others in earlier releases.
_RENAMED = {"conv2d_real": "conv2d_float"}


class Winner(NamedTuple):
    variant: str
    choice: _core.Choice


# By operator, and then by signature, so that untuned operators need no signature.
Winners: TypeAlias = dict[str, dict[str, Winner]]


class _UnreadableError(Exception):
    """Its text gives the cause and the cure."""

    def __init__(self, cause: str, cure: str = "Mend it or delete it") -> None:
        super().__init__(f"{cause}. {cure}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """JSON would keep the last alone, and so lose half of two files that were pasted together."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise _UnreadableError(f"it has the key {key!r:.200} twice in one object")
    return dict(pairs)


def _parsed(data: bytes) -> Any:
    try:
        return json.loads(data, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        read, rest = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
        if read.endswith(",") and rest.startswith(("}", "]")):  # Python blames the next line
            error = json.JSONDecodeError("Illegal trailing comma", error.doc, len(read) - 1)
        if not error.doc.strip():
            return {}
        raise _UnreadableError(f"line {error.lineno}, column {error.colno}: {error.msg}") from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise _UnreadableError(f"line {line} is not in {error.encoding}") from None
    except (ValueError, RecursionError) as error:
        raise _UnreadableError(str(error)) from None


def _contents(path: Path) -> dict[str, Any]:
    """All of it, so that what is not understood is written back. It may be missing or blank."""
    contents = _parsed(path.read_bytes()) if os.path.exists(path) else {}
    if contents == {}:
        return {"version": FORMAT_VERSION, "devices": {}}
    if not isinstance(contents, dict) or type(contents.get("version")) is not int:
        raise _UnreadableError('it is not an object whose "version" is an integer')
    if contents["version"] != FORMAT_VERSION:
        cause = f"its version is {contents['version']}, not {FORMAT_VERSION}"
        raise _UnreadableError(cause, "Upgrade clquant")
    if not isinstance(contents.get("devices"), dict):
        raise _UnreadableError('it has no object named "devices"')
    for device, entries in contents["devices"].items():
        if not isinstance(entries, dict):
            raise _UnreadableError(f"what it holds for {device!r:.200} is not an object")
    return contents


def _winner(entry: Any) -> Winner | None:
    match entry:
        case {"variant": str(variant), "choice": [_, _, _, _] as choice}:
            if all(type(number) is int and 0 <= number < 2**31 for number in choice):
                return Winner(variant, tuple(choice))
    return None


def _with_formats(op: str, arguments: str) -> str:
    """Release 0.1.0 gave a layer's operators bit counts, where they now take formats or nothing."""
    named = dict(re.findall(r"(\w+)=(.*?)(?= \w+=|$)", arguments))
    if op not in ("linear", "grouped_linear") or "bits" not in named:
        return arguments
    formats = {
        "weight_element": f"int{named.pop('bits')}",
        "weight_group_size": named.pop("group_size", None),
        "input_element": None if named.pop("float_inputs", None) == "True" else "int8",
    }
    if op == "grouped_linear":
        named |= formats
    names = sorted(named, key=lambda name: (name == "variant", name))
    return " ".join(f"{name}={named[name]}" for name in names if named[name])


def add(winners: Winners, signature: str, winner: Winner) -> None:
    op, space, arguments = signature.partition(" ")
    op = _RENAMED.get(op, op)
    arguments = _with_formats(op, arguments)
    winners.setdefault(op, {})[op + space + arguments] = winner


def _unused(path: Path | None, error: Exception) -> str:
    return f"the tuning file {path} is not used: {error}"


def fault_in_file() -> str | None:
    """Why no winner can be read, if that is so."""
    try:
        if path := _installation.tuning_file():
            _contents(path)
    except (OSError, _UnreadableError) as error:
        return _unused(path, error)
    return None


@functools.cache
def of_device(device: str) -> Winners:
    """Read once in a process. All the device's contexts share the result."""
    path = _installation.tuning_file()
    winners: Winners = {}
    try:
        entries = _contents(path)["devices"].get(device, {}) if path else {}
    except (OSError, _UnreadableError) as error:
        warnings.warn(_unused(path, error), stacklevel=3)
        return winners
    for signature, entry in entries.items():
        if winner := _winner(entry):
            add(winners, signature, winner)
        else:
            warnings.warn(
                f"the tuning file {path} has an entry that is not used: {signature!r:.200} needs a "
                f'"variant" and a "choice" of four integers from 0, not {entry!r:.100}',
                stacklevel=3,
            )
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
    _writing.check_file(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.with_name(f"{path.name}.lock").open("a") as lock:
        _hold_until_closed(lock.fileno())
        contents = _contents(path)
        contents["devices"].setdefault(device, {})[signature] = winner._asdict()
        _writing.write_whole(path, (json.dumps(contents, indent=1) + "\n").encode())


def _refusal(path: Path | None, error: Exception) -> str:
    link = ", or set" if isinstance(error, _UnreadableError) else ". Set"
    return f"{path} cannot be updated: {error}{link} CLQUANT_TUNING to another file"


def obstacle_to_saving() -> str | None:
    """Why `save` would fail, as far as that can be told beforehand."""
    path = _installation.tuning_file()
    try:
        if path:
            _writing.check_file(path)
            _contents(path)
    except (OSError, _UnreadableError) as error:
        return _refusal(path, error)
    return None


def save(device: str, signature: str, winner: Winner) -> Path | None:
    """The file, if the winner is in it now. One that cannot be read is left as it is."""
    path = _installation.tuning_file()
    try:
        if path:
            _merge(Path(os.path.realpath(path)), device, signature, winner)
    except (OSError, _UnreadableError) as error:
        message = f"tune: the winner lasts for this process only, since {_refusal(path, error)}"
        warnings.warn(message, stacklevel=4)
        return None
    return path
