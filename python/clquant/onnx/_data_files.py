"""Reads the files beside a model that hold its external data, and no others."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath


def _found(model: Path, location: str) -> Path:
    """A download cache links both files into one other folder, which then counts as the model's."""
    written = PureWindowsPath(location)  # which knows both kinds of separator
    is_relative = location and "\0" not in location and not written.anchor
    if is_relative:
        path = Path(os.path.realpath(model.parent.joinpath(*written.parts)))
        folders = model.parent.resolve(), model.resolve().parent
        if any(map(path.is_relative_to, folders)):
            if not os.path.isfile(path):
                raise ValueError(
                    f"{model} keeps data in {location!r}, which is missing. Put that file beside it"
                )
            return path
    raise ValueError(
        f"{model} keeps data in {location!r}, which is outside its folder and so is not read. Save "
        "the model with its data beside it"
    )


def read(model: Path | None, locations: Sequence[str]) -> dict[str, bytes]:
    if model is None:
        if locations:
            raise ValueError(
                f"the model keeps data in {locations[0]!r}, and bytes have no folder to look in. "
                "Give the model's path"
            )
        return {}
    paths = {location: _found(model, location) for location in locations}
    contents = {path: path.read_bytes() for path in set(paths.values())}
    return {location: contents[path] for location, path in paths.items()}
