"""What the readers of the quantization methods share."""

from __future__ import annotations

import abc
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import clquant as clq
from clquant._base import _dtypes
from clquant.checkpoints._contents import Keywords
from clquant.checkpoints._settings import Settings
from clquant.checkpoints._shards import Entry

FLOATS = (*_dtypes.FLOATS, "float64")
E4M3 = "float8_e4m3fn"
Shape = Sequence[int | None]  # None for any size


class LayerTensors:
    """The tensors of one module, by what follows its name."""

    def __init__(self, name: str, entries: dict[str, Entry]) -> None:
        self.name, self.entries = name, entries

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def entry(self, key: str) -> Entry:
        if key not in self.entries:
            raise ValueError(f"the tensor {key} is missing")
        return self.entries[key]

    def read(self, key: str, dtypes: Sequence[str], shape: Shape) -> NDArray[Any]:
        entry = self.entry(key)
        if entry.dtype not in dtypes:
            raise ValueError(f"{key} should be {' or '.join(dtypes)}, not {entry.dtype}")
        if len(shape) != len(entry.shape) or any(
            wanted not in (None, size) for wanted, size in zip(shape, entry.shape, strict=True)
        ):
            sizes = ", ".join("any" if size is None else str(size) for size in shape)
            raise ValueError(f"{key} should have shape [{sizes}], not {list(entry.shape)}")
        return entry.read()

    def floats(self, key: str, shape: Shape) -> NDArray[np.float32]:
        return self.read(key, (*FLOATS, E4M3, _dtypes.E8M0), shape).astype(np.float32)

    def one(self, key: str, dtypes: Sequence[str] = FLOATS) -> NDArray[Any]:
        """A single number, which tools store with any number of axes."""
        return self.read(key, dtypes, [1] * len(self.entry(key).shape)).reshape(())


def parts(size: int, part: int | None) -> int:
    """How many groups or words hold `size`. With no size of their own, one does."""
    return 1 if part is None else -(-size // part)


class Scheme(abc.ABC):
    """One `quant_method`."""

    signs: tuple[str, ...] = ()  # tensors that only a quantized module has
    others: tuple[str, ...] = ()  # the rest of those that it may have, besides a bias
    omissions: Sequence[str] = ()
    same: Mapping[str, str] = MappingProxyType({})  # further names of layers

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def check_names(self, names: Sequence[str]) -> None:  # noqa: B027
        """Sees the tensors that belong to no layer."""

    @abc.abstractmethod
    def layer(self, tensors: LayerTensors, options: Keywords) -> clq.Linear: ...


class ForeignScheme(Scheme):
    @abc.abstractmethod
    def weight(self, tensors: LayerTensors) -> Keywords: ...

    def inputs(self, tensors: LayerTensors) -> Keywords:
        return {"inputs": "float"}

    def layer(self, tensors: LayerTensors, options: Keywords) -> clq.Linear:
        keywords = self.weight(tensors)
        if unknown := tensors.entries.keys() - {*self.signs, *self.others, "bias"}:
            raise ValueError(f"clquant does not know what its tensor {min(unknown)} is for")
        if "bias" in tensors:
            keywords["bias"] = tensors.floats("bias", [len(keywords["codes"])])
        if "inputs" not in options:
            keywords |= self.inputs(tensors)
        return clq.Linear.from_quantized(**keywords, **options)
