"""A case: one call, as plain data that can be sent to a worker, cut down and stored."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Values: TypeAlias = NDArray[Any]
PLACES = ("device", "unaligned", "host")


@dataclass(frozen=True, eq=False)
class Case:
    id: str
    op: str
    arguments: dict[str, Any]
    """Numbers, strings, arrays, tuples, and dicts whose "make" names an object to build."""
    place: str = "device"
    quick: bool = False
    same_on_every_host: bool = True


def make(kind: str, /, **fields: Any) -> dict[str, Any]:
    return {"make": kind, **fields}


def leaves(tree: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(tree, dict | tuple):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaves(value, joined(path, key))
    else:
        yield path, tree


def joined(path: str, key: str | int) -> str:
    return f"{path}_{key}" if path else str(key)


def arrays_in(tree: Any) -> dict[str, Values]:
    return {path: leaf for path, leaf in leaves(tree) if isinstance(leaf, np.ndarray)}


def mapped(tree: Any, change: Callable[[str, Any], Any], path: str = "") -> Any:
    """The tree with `change(path, leaf)` for each leaf."""
    if isinstance(tree, dict):
        return {key: mapped(value, change, joined(path, key)) for key, value in tree.items()}
    if isinstance(tree, tuple | list):
        return tuple(mapped(value, change, joined(path, at)) for at, value in enumerate(tree))
    return change(path, tree)


def is_float(values: Values) -> bool:
    return "float" in values.dtype.name


def bits_of(values: Values) -> Values:
    return values.view(f"u{values.itemsize}")


def little_endian(values: Values) -> bytes:
    return bits_of(values).astype(f"<u{values.itemsize}").tobytes()
