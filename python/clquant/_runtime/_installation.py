"""Where this installation keeps its drivers and its cache."""

import atexit
import contextlib
import functools
import importlib.util
import os
import shutil
import sys
import tempfile
from pathlib import Path

_scratch_folders: dict[int, str] = {}  # by process, since a forked child must leave its parent's


def _is_usable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError:
        return False
    return os.access(folder, os.W_OK)


def _user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))


def _own_cache() -> Path:
    return Path(os.environ.get("CLQUANT_CACHE") or _user_cache() / "clquant").absolute()


def cache_folder() -> bytes:
    """Where compiled programs are kept. Empty if it cannot be written."""
    return os.fsencode(_own_cache()) if _is_usable(_own_cache()) else b""


def cache_limit() -> int:
    """The bytes of compiled programs that are kept."""
    text = os.environ.get("CLQUANT_CACHE_LIMIT") or "256"
    with contextlib.suppress(ValueError):
        if (mebibytes := float(text)) >= 0:
            return int(min(mebibytes, 2**40) * 2**20)
    raise ValueError(f"CLQUANT_CACHE_LIMIT must be a number of MiB, such as 256, not {text!r}")


def tuning_file() -> Path | None:
    """Where the tuner's winners are kept, unless that is switched off."""
    named = os.environ.get("CLQUANT_TUNING")
    return None if named == "off" else Path(named or _own_cache() / "tuning.json").absolute()


@functools.cache
def give_pocl_a_cache() -> None:
    """PoCL lists no device at all if it cannot make its own cache folder."""
    if "POCL_CACHE_DIR" not in os.environ and not _is_usable(_user_cache()):
        os.environ["POCL_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="clquant-pocl-")
        _scratch_folders[os.getpid()] = folder


@atexit.register
def _remove_scratch_folder() -> None:
    """It is registered at import, so it runs after the contexts have finished."""
    if folder := _scratch_folders.get(os.getpid()):
        shutil.rmtree(folder, ignore_errors=True)


def _drivers_listed_in(folder: Path) -> list[bytes]:
    """The libraries that a folder's .icd files name, looked for beside them first."""
    drivers = []
    for listing in sorted(folder.glob("*.icd")):
        if os.access(listing, os.R_OK):
            name = os.fsdecode(listing.read_bytes().strip())
            drivers.append(os.fsencode(folder / name if (folder / name).is_file() else name))
    return drivers


def driver_search() -> tuple[bool, tuple[bytes, ...], tuple[bytes, ...]]:
    """Whether to search the system, the drivers to open, and those to open if no CPU is found."""
    only = os.environ.get("CLQUANT_DRIVERS")
    if only:
        return False, tuple(os.fsencode(name) for name in only.split(os.pathsep) if name), ()
    # Without a loader, nothing else reads the system's list.
    listed = (
        [] if "OCL_ICD_VENDORS" in os.environ else _drivers_listed_in(Path("/etc/OpenCL/vendors"))
    )
    spare = _drivers_listed_in(Path(sys.prefix, "etc/OpenCL/vendors"))
    pocl = importlib.util.find_spec("pocl_binary_distribution")
    if pocl and pocl.origin:
        spare += _drivers_listed_in(Path(pocl.origin).parents[1] / "pyopencl" / ".libs")
    return True, tuple(listed), tuple(spare)
