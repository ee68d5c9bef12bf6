"""What a reader finds in a checkpoint, before it has read any values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

import clquant as clq

Keywords: TypeAlias = dict[str, Any]  # some of those of `Linear.from_quantized`
MakeLayer: TypeAlias = Callable[[Keywords], clq.Linear]  # it takes those that the user chose


class Contents(NamedTuple):
    format: str
    layers: dict[str, MakeLayer]
    tensors: dict[str, Callable[[], NDArray[Any]]]
    omissions: Sequence[str] = ()
    """What the checkpoint quantizes and its layers cannot."""
    architecture: Callable[[], dict[str, Any]] | None = None
    """Gives a config in transformers' terms, for a file that has no config.json."""


@contextlib.contextmanager
def blamed_on(label: str) -> Iterator[None]:
    try:
        yield
    except (TypeError, ValueError, OverflowError) as error:
        kind = next(e for e in (TypeError, ValueError, OverflowError) if isinstance(error, e))
        raise kind(f"{label}: {str(error).removeprefix('Linear.from_quantized: ')}") from None
