"""Writing a file so that a reader, a full disk or a kill never meets a part of it."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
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


def _moved(moves: list[tuple[Path, Path]]) -> None:
    """All of them, or none."""
    try:
        for source, target in moves:
            source.rename(target)
    except BaseException:
        for source, target in reversed(moves):
            if os.path.lexists(target) and not os.path.lexists(source):
                target.rename(source)
        raise


def _take_in(draft: Path, folder: Path, outdated: str, last: str) -> None:
    new = sorted(draft.iterdir(), key=lambda each: each.name == last)
    for each in new:
        _target(folder / each.name)
        with each.open("rb+") as file:
            os.fsync(file.fileno())
    names = {each.name for each in new}
    old = [
        each for each in folder.iterdir() if each.name in names or re.fullmatch(outdated, each.name)
    ]
    old.sort(key=lambda each: each.name != last)
    aside = Path(tempfile.mkdtemp(".replaced", ".", folder))
    try:
        _moved(
            [(each, aside / each.name) for each in old]
            + [(each, folder / each.name) for each in new]
        )
    except BaseException:
        with contextlib.suppress(OSError):  # it is not empty if a file could not be put back
            aside.rmdir()
        raise
    shutil.rmtree(aside, ignore_errors=True)


@contextlib.contextmanager
def whole_folder(folder: Path, outdated: str, last: str) -> Iterator[Path]:
    """Gives a draft, whose files enter the folder together once all are written.

    They replace those of their names, and those whose names match `outdated`. The file `last`
    leaves first and enters last, so that a kill cannot leave it beside another save's files.
    """
    check_folder(folder)
    made = [each for each in (folder.absolute(), *folder.absolute().parents) if not each.exists()]
    draft = folder / f".{uuid.uuid4().hex}.partial"
    try:
        draft.mkdir(parents=True)
        yield draft
        if (draft / last).exists():  # of several processes that train together, only one writes
            _take_in(draft, folder, outdated, last)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
        for each in made:
            with contextlib.suppress(OSError):  # it is not empty if the save has succeeded
                each.rmdir()
