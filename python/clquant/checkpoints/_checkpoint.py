"""A checkpoint as a mapping that reads each layer when it is asked for."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

import clquant as clq
from clquant._formats._format import FormatLike
from clquant._formats._keywords import input_format
from clquant._layers.linear._sums import LayerAccumulator
from clquant.checkpoints import _folder, _gguf
from clquant.checkpoints._contents import Contents, Keywords, blamed_on
from clquant.checkpoints._gguf_file import is_gguf

Value = TypeVar("Value")


class _Lazy(Mapping[str, Value]):
    def __init__(self, path: Path, names: Collection[str], make: Callable[[str], Value]) -> None:
        self._path, self._names, self._make = path, names, make

    def __getitem__(self, name: str) -> Value:
        if name not in self._names:
            raise KeyError(name)
        with blamed_on(f"{self._path}: {name}".removesuffix(": ")):
            return self._make(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    # A mapping's own comparison would read every value.
    __eq__, __hash__ = object.__eq__, object.__hash__


class Checkpoint(_Lazy[clq.Linear]):
    """A mapping from the names of a checkpoint's quantized modules to their layers.

    `read` makes it. Each look-up reads one layer into the current context, and nothing is kept. So
    a loop over a model needs the memory of one layer. A look-up raises `ValueError` if a tensor of
    that layer is missing or misshapen.

    Examples
    --------
    >>> import torch
    >>> from clquant.checkpoints import read
    >>> from clquant.torch import quantize_model, save
    >>> save(quantize_model(torch.nn.Sequential(torch.nn.Linear(8, 3))), "model")
    >>> checkpoint = read("model")
    >>> checkpoint
    <clquant.checkpoints.Checkpoint model: clquant, 1 layer, 0 other tensors>
    >>> checkpoint["0"].codes.shape
    (3, 8)
    """

    __module__ = "clquant.checkpoints"

    def __init__(self, path: Path, contents: Contents, options: Keywords) -> None:
        super().__init__(path, contents.layers, lambda name: contents.layers[name](options))
        self._contents = contents

    @property
    def format(self) -> str:
        """One of "compressed-tensors", "gptq", "awq", "fp8", "bitsandbytes", "gguf", "clquant"."""
        return self._contents.format

    @property
    def tensors(self) -> Mapping[str, NDArray[Any]]:
        """The tensors that belong to no quantized layer. Each look-up reads one."""
        readers = self._contents.tensors
        return _Lazy(self._path, readers, lambda name: readers[name]())

    def __repr__(self) -> str:
        counts = {"layer": len(self), "other tensor": len(self._contents.tensors)}
        held = ", ".join(f"{n} {noun}{'' if n == 1 else 's'}" for noun, n in counts.items())
        return f"<clquant.checkpoints.Checkpoint {self._path}: {self.format}, {held}>"


def read(
    path: str | os.PathLike[str],
    *,
    inputs: FormatLike | None = None,
    accumulator: LayerAccumulator = None,
) -> Checkpoint:
    """Open a quantized checkpoint, whose layers keep the codes and scales that it has.

    It may be in compressed-tensors, GPTQ, AWQ, FP8, bitsandbytes' 4 bits, GGUF or clquant's own
    format, and sharded or not. Nothing in it is executed.

    Parameters
    ----------
    path : str or os.PathLike
        A folder with config.json and safetensors files, or one such file, or a GGUF file. Any
        shard stands for all of its model.
    inputs : str or Format, optional
        The format that the layers give their inputs, or "float", instead of the checkpoint's.
    accumulator : TensorCore, "exact" or Accumulator, optional
        How the layers sum their products, as for `clq.Linear`.

    Returns
    -------
    Checkpoint
        A mapping from modules' names to `clq.Linear`s, each of which is read when it is asked for.

    Raises
    ------
    ValueError
        If a file is cut or damaged, or the checkpoint is not quantized or has an unknown scheme.
    OSError
        If the checkpoint or one of its shards is missing or cannot be read.
    ImportError
        If the `checkpoints` extra is not installed.

    Warns
    -----
    UserWarning
        If the checkpoint also quantizes what is no layer, such as the key-value cache.

    Examples
    --------
    >>> import torch
    >>> from clquant.checkpoints import read
    >>> from clquant.torch import quantize_model, save
    >>> model = torch.nn.Sequential(torch.nn.Linear(64, 3))
    >>> save(quantize_model(model, weights="int4"), "w4a8", format="compressed-tensors")
    >>> layer = read("w4a8", inputs="float")["0"]
    >>> layer.weights, layer.inputs
    ('int4', 'float')
    """
    place = Path(path)
    if not place.exists():
        raise FileNotFoundError(
            f"{place} does not exist. Give a folder or a file. For a model on a hub, "
            "huggingface_hub.snapshot_download gives its folder"
        )
    options: Keywords = {} if accumulator is None else {"accumulator": accumulator}
    if inputs is not None:
        input_format("read", inputs, static=False)
        options["inputs"] = inputs
    with blamed_on(str(place)):
        contents = (_gguf if is_gguf(place) else _folder).contents_of(place)
    for omission in contents.omissions:
        warnings.warn(f"{place} also quantizes {omission}, which stays in float", stacklevel=2)
    return Checkpoint(place, contents, options)
