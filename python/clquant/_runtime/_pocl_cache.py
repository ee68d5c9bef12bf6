"""PoCL's own cache folder, where it builds every program and from where it loads the result.

If it cannot use the folder, PoCL lists no device, fails each build with an empty log, or aborts,
and never says why. So the folder is tried first, and a temporary one stands in for it.
"""

import atexit
import contextlib
import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path

from clquant._runtime import _installation

CURE = "mend that, or set POCL_CACHE_DIR to another folder"
_LONGEST_PATH = 800  # PoCL has 1,024 bytes for it and for the names below it
_stand_ins: dict[int, str] = {}  # by process, since a forked child must leave its parent's


def _folder() -> Path:
    """As PoCL works it out."""
    if named := os.environ.get("POCL_CACHE_DIR"):
        return Path(named)
    home = os.environ.get("HOME")
    usual = os.environ.get("XDG_CACHE_HOME") or (f"{home}/.cache" if home else "/tmp")
    return Path(
        usual, "pocl", "uncached" if os.environ.get("POCL_KERNEL_CACHE") == "0" else "kcache"
    )


def _fault_of(folder: Path) -> str | None:
    if len(os.fsencode(folder)) > _LONGEST_PATH:
        return f"its path has over {_LONGEST_PATH} bytes"
    if fault := _installation.folder_fault(folder):
        return fault
    nearest = _installation.nearest_existing(folder)
    if sys.platform == "linux" and os.statvfs(nearest).f_flag & os.ST_NOEXEC:
        return f"the disk that holds {nearest} is mounted with noexec"
    # PoCL sorts programs into folders of two letters. A run under sudo leaves some that are root's.
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if len(name) == 2 and not os.access(f"{folder}/{name}", os.W_OK):
                return f"{folder}/{name} cannot be written"
    return None


def fault() -> str | None:
    """Why PoCL cannot use the folder that the environment gives it."""
    cause = None if sys.platform == "win32" else _fault_of(_folder())
    return cause and f"PoCL cannot use its cache folder, since {cause}"


def lasting_fault() -> str | None:
    """The same, but only if no temporary folder can stand in."""
    if not (first := fault()):
        return None
    try:
        second = _fault_of(Path(tempfile.gettempdir()))
    except OSError as error:
        second = error.strerror
    return second and f"{first}. Nor can a temporary folder stand in: {second}"


@functools.cache
def provide() -> str | None:
    """Call it before PoCL is loaded. Gives the fault that remains."""
    if os.environ.get("POCL_CACHE_DIR") == "":  # on which PoCL aborts
        del os.environ["POCL_CACHE_DIR"]
    if not fault():
        return None
    if not (remaining := lasting_fault()):
        os.environ["POCL_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="clquant-pocl-")
        _stand_ins[os.getpid()] = folder
    return remaining


@atexit.register
def _remove_stand_in() -> None:
    """It is registered at import, so it runs after the contexts have finished."""
    if folder := _stand_ins.get(os.getpid()):
        shutil.rmtree(folder, ignore_errors=True)
