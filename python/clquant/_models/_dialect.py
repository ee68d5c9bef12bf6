"""What is particular to one format of model files."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass

from clquant._models._graph import Graph, Node
from clquant._models._steps import Step


@dataclass(frozen=True)
class Dialect:
    name: str
    """That of its package and its guide."""
    matches: tuple[str, ...]
    read: Callable[[bytes, str], Graph]
    """From a file's content, and what messages call it."""
    lack: Callable[[Node], str | None]
    """Why a node cannot be run, whatever its shapes."""
    prepare: Callable[[Node, str], Step]
    """From a node that lacks nothing, and one of `matches`."""
    no_match: str
    """What a comparison says if none of `matches` gives the other's values."""


def dialect_named(name: str) -> Dialect:
    """A pickle holds only the name, and so stays valid when the format's functions move."""
    dialect: Dialect = importlib.import_module(f"clquant.{name}._load").DIALECT
    return dialect
