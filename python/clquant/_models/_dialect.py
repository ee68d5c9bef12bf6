"""What is particular to one format of model files."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from clquant._models._graph import Graph, Node
from clquant._models._steps import Step


class Stored(NamedTuple):
    """All that a pickle holds. Release 0.1.0 had only the first three."""

    content: bytes
    match: str
    source: str  # what messages call it
    dialect: str = "tflite"
    data_files: Mapping[str, bytes] | None = None  # those that the content names


@dataclass(frozen=True)
class Dialect:
    name: str
    """That of its package and its guide."""
    matches: tuple[str, ...]
    read: Callable[[Stored], Graph]
    lack: Callable[[Node], str | None]
    """Why a node cannot be run, whatever its shapes."""
    prepare: Callable[[Node, str], Step]
    """From a node that lacks nothing, and one of `matches`."""
    no_match: str
    """What a comparison says if none of `matches` gives the other's values."""
    keeps_apart: Callable[[Node], bool] | None = None
    """For a format in which an open first axis is like any other, and so no batch of separate
    inputs: whether the node treats each index along that axis alone."""
    has_scalars: bool = False
    """Whether a single input's scalar results have shape (), and not [1]."""


def dialect_named(name: str) -> Dialect:
    """A pickle holds only the name, and so stays valid when the format's functions move."""
    dialect: Dialect = importlib.import_module(f"clquant.{name}._load").DIALECT
    return dialect
