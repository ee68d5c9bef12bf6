"""Writing a file so that a reader, a full disk or a kill never meets a part of it."""

from __future__ import annotations

import os
import shutil
import tempfile
import uuid
from pathlib import Path


def _target(path: str | os.PathLike[str]) -> Path:
    """Renaming would replace a link, a device or a read-only file, where writing would not."""
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise OSError(f"{os.fspath(path)} is not a regular file")
    if target.exists() and not target.stat().st_mode & 0o222:
        raise PermissionError(f"{os.fspath(path)} is read-only")
    return target


def write_whole(path: str | os.PathLike[str], data: bytes) -> None:
    """The file takes its name only once it is whole."""
    target = _target(path)
    draft = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if os.path.exists(draft):
            draft.unlink()


def check_folder(folder: Path) -> None:
    """Raises unless files could be made in it, once it is made itself. It leaves nothing behind."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(folder)) from None


def check_file(path: Path) -> None:
    """Raises unless `write_whole` could write it, once its folder is made."""
    check_folder(_target(path).parent)
