"""Where this installation keeps its drivers and its cache, and the variables that say so."""

import contextlib
import importlib.util
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from clquant._base import _display

_ROOM_TO_BUILD = 16 << 20
_SIZE = re.compile(r"(?P<number>.*?)\s*(?P<unit>[KMGT](?:i?B?)|B)?", re.IGNORECASE | re.DOTALL)
_UNITS = {letter: 1024**power for power, letter in enumerate("BKMGT")}


class DriverSearch(NamedTuple):
    """As in csrc/runtime/drivers.h."""

    search_system: bool
    drivers: tuple[bytes, ...]
    spare_drivers: tuple[bytes, ...]


def setting(name: str) -> str:
    """A variable's value. One that is blank counts as unset."""
    return os.environ.get(name, "").strip()


def _path(text: str | Path) -> Path:
    """A Dockerfile or a service's file leaves `~` as it is, where a shell would expand it."""
    path = Path(os.path.expanduser(text))
    with contextlib.suppress(OSError):  # the working folder may be gone
        return path.absolute()
    return path


def nearest_existing(path: Path) -> Path:
    return next((each for each in (path, *path.parents) if os.path.lexists(each)), path)


def folder_fault(folder: Path) -> str | None:
    """Why files cannot be made in a folder, or the folder itself if it is not there yet."""
    nearest = nearest_existing(folder)
    try:
        # Only a write meets a quota.
        with tempfile.TemporaryFile(dir=nearest) as probe:
            probe.write(bytes(4096))
        free = shutil.disk_usage(nearest).free
    except OSError as error:
        return f"{nearest} cannot be written ({error.strerror})"
    if free < _ROOM_TO_BUILD:
        return f"the disk that holds {nearest} is full ({_display.byte_size(free)} free)"
    return None


def own_cache() -> Path:
    user_cache = Path(setting("XDG_CACHE_HOME") or "~/.cache")
    return _path(setting("CLQUANT_CACHE") or user_cache / "clquant")


def cache_folder() -> bytes:
    """Where compiled programs are kept. Empty if it cannot be written."""
    folder = own_cache()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return b""
    return os.fsencode(folder) if os.access(folder, os.W_OK) else b""


def cache_limit() -> int:
    """The bytes of compiled programs that are kept."""
    text = setting("CLQUANT_CACHE_LIMIT") or "256"
    with contextlib.suppress(ValueError):
        if (size := _SIZE.fullmatch(text)) and (number := float(size["number"])) >= 0:
            return int(min(number * _UNITS[(size["unit"] or "M")[0].upper()], 2**60))
    raise ValueError(
        "CLQUANT_CACHE_LIMIT must be a number of MiB, such as 256, or a size such as 500K or 1G, "
        f"not {text!r}. Correct or unset it"
    )


def tuning_file() -> Path | None:
    """Where the tuner's winners are kept, unless that is switched off."""
    named = setting("CLQUANT_TUNING")
    return None if named.lower() == "off" else _path(named or own_cache() / "tuning.json")


def _drivers_listed_in(folder: Path) -> list[bytes]:
    """The libraries that a folder's .icd files name, looked for beside them first."""
    drivers = []
    for listing in sorted(folder.glob("*.icd")):
        with contextlib.suppress(OSError):
            name = os.fsdecode(listing.read_bytes().strip())
            if name and name.isprintable():
                drivers.append(os.fsencode(folder / name if (folder / name).is_file() else name))
    return drivers


def driver_search() -> DriverSearch:
    if only := setting("CLQUANT_DRIVERS"):
        names = (os.path.expanduser(each.strip()) for each in only.split(os.pathsep))
        return DriverSearch(False, tuple(os.fsencode(name) for name in names if name), ())
    # Without a loader, nothing else reads the system's list.
    listed = [] if setting("OCL_ICD_VENDORS") else _drivers_listed_in(Path("/etc/OpenCL/vendors"))
    spare = _drivers_listed_in(Path(sys.prefix, "etc/OpenCL/vendors"))
    pocl = importlib.util.find_spec("pocl_binary_distribution")
    if pocl and pocl.origin:
        spare += _drivers_listed_in(Path(pocl.origin).parents[1] / "pyopencl" / ".libs")
    return DriverSearch(True, tuple(listed), tuple(spare))
