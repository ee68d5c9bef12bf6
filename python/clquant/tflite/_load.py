"""Loads a .tflite file, and gives each of its nodes to the function that prepares it."""

from __future__ import annotations

import os

from clquant._models._dialect import Dialect, Stored
from clquant._models._graph import Node
from clquant._models._model import Model, content_and_source, loaded
from clquant._models._steps import Step
from clquant.tflite import _delegate, _file, _resources
from clquant.tflite._operators import OPERATORS
from clquant.tflite._overflows import with_any_scales
from clquant.tflite._steps import Kernels


def _lack(node: Node) -> str | None:
    if node.name in _resources.NAMES and not (node.optional(0) and node.input()._flaw is None):
        return "its variable must be given a constant by one CALL_ONCE, ahead of all uses"
    return None if node.name in OPERATORS else "this operator is not implemented"


def _prepare(node: Node, match: str) -> Step:
    kernels: Kernels = "reference"
    if match != "reference":
        kernels = "xnnpack" if _delegate.takes(node.stored or node) else "optimized"
    return with_any_scales(OPERATORS[node.name], node, kernels)


DIALECT = Dialect(
    name="tflite",
    matches=("reference", "xnnpack"),
    read=lambda stored: _file.read(stored.content, stored.source),
    lack=_lack,
    prepare=_prepare,
    no_match="Neither LiteRT's reference kernel nor its default delegate gives those values.",
)


def load(path: str | os.PathLike[str] | bytes, *, match: str = "reference") -> Model:
    """Read a .tflite model, to run it on the current device.

    Its first call with each shape of inputs builds a graph there. Without a device it still loads,
    and can be inspected or pickled.

    Parameters
    ----------
    path : str, path-like or bytes
        The file, or its content.
    match : {"reference", "xnnpack"}, optional
        Whose bits to give: those of LiteRT's reference kernels, or of its default interpreter,
        which uses the XNNPACK delegate.

    Returns
    -------
    Model
        The model, ready to be called.

    Raises
    ------
    ValueError
        If the file is foreign or damaged, or has operators that cannot be run. The message lists
        them all.
    OSError
        If the file cannot be read.
    ImportError
        If the schema's package is missing. Install `clquant[tflite]`.

    Examples
    --------
    >>> from clquant import tflite
    >>> model = tflite.load("classifier.tflite")
    >>> model.outputs
    (<clquant.tflite.Tensor 9 't9' (1, 10) int8>,)
    """
    content, source = content_and_source(path)
    return loaded(Stored(content, match, source, DIALECT.name))
