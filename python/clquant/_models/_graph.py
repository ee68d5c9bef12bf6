"""What a model says, apart from how its file stores it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

BYTES = ("int8", "uint8")
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """A tensor of a model. A code `q` in it stands for `(q - zero_point) * scale`.

    Attributes
    ----------
    index : int
        Its place in `Model.tensors`.
    name : str
        Its name in the file.
    shape : tuple of int
        For one input, of the sizes that the file stores, with 1 for each that it leaves open.
    dtype : dtype
        The type of its values.
    scales, zero_points : ndarray
        One value each, or one for each index along `axis`, or none if it is not quantized.
    axis : int
        The axis along which several scales run.
    data : ndarray or None
        A constant's value, and None for any other tensor.
    exact : bool
        Whether it has the runtime's bits. It is False for the result of a float step whose last
        bits may differ, for all that follows from one, and where only a call's inputs can tell.

    Examples
    --------
    >>> from clquant import tflite
    >>> [x] = tflite.load("classifier.tflite").inputs
    >>> x.shape, x.dtype.name, x.zero_point
    ((1, 8, 8, 3), 'int8', -1)
    """

    index: int
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    scales: NDArray[np.float32]
    zero_points: NDArray[np.int64]
    axis: int
    data: NDArray[Any] | None
    _is_variable: bool
    _flaw: str | None  # why no operator here can use it
    _dynamic_axes: tuple[int, ...] = ()  # those whose sizes the file leaves open
    _folded: NDArray[Any] | None = None  # integers that follow from constants and shapes alone
    exact: bool = True
    _aliases: tuple[str, ...] = ()  # the other names by which a call may give an input
    _dialect: str = "tflite"
    _is_sized: bool = True  # False while not even its number of axes is known
    _is_parameter: bool = False  # an input whose value a program needs, such as a scale
    _narrow: np.dtype[Any] | None = None  # the file's type, if that has fewer bits than a byte
    _is_int4: bool = False  # in the file. Its data are unpacked to int8

    @property
    def _known(self) -> NDArray[Any] | None:
        """Its value, if that is the same for every input."""
        return self._folded if self.data is None else self.data

    @property
    def scale(self) -> np.float32:
        """The one scale of a tensor that has only one."""
        self._require_one_scale()
        return np.float32(self.scales[0])

    @property
    def zero_point(self) -> int:
        """The one zero point of a tensor that has only one."""
        self._require_one_scale()
        return int(self.zero_points[0])

    def _require_one_scale(self) -> None:
        if self.scales.size != 1:
            raise ValueError(f"{self} has {self.scales.size or 'no'} scales, where one is needed")
        if not 0 < self.scales[0] < np.inf:
            raise ValueError(f"{self} has the scale {self.scales[0]}, which must be positive")

    def __str__(self) -> str:
        return f"tensor {self.index} ({self.name!r})"

    def __repr__(self) -> str:
        shape = self.shape if self._is_sized else "(...)"
        return f"<clquant.{self._dialect}.Tensor {self.index} {self.name!r} {shape} {self.dtype}>"


@dataclass(frozen=True, eq=False)
class Node:
    """One use of an operator."""

    index: int
    name: str
    operands: tuple[Tensor | None, ...]
    outputs: tuple[Tensor, ...]
    intermediates: tuple[Tensor, ...]
    options: defaultdict[str, Any]  # by the schema's names; as in LiteRT, 0 without a table
    stored: Node | None = None  # as the file has it, once this one's shapes are worked out
    label: str = ""  # its own name, in a format that has such
    earlier: tuple[Tensor, ...] = ()  # in a stream, what the last frame left in its variables
    is_one_of_several: bool = False  # the first size is 1 here, but more in the caller's input

    def optional(self, place: int) -> Tensor | None:
        return self.operands[place] if place < len(self.operands) else None

    def input(self, place: int = 0) -> Tensor:
        tensor = self.optional(place)
        if tensor is None:
            raise ValueError(f"its input {place} is missing")
        return tensor

    @property
    def inputs(self) -> list[Tensor]:
        return [self.input(place) for place in range(len(self.operands))]

    def constant(self, place: int, *dtypes: str) -> NDArray[Any]:
        tensor = self.input(place)
        if tensor._known is None:
            raise ValueError(f"its input {place} is computed, and must be a constant")
        require_types([tensor], *dtypes)
        return tensor._known

    def integers(self, place: int) -> list[int]:
        return [int(value) for value in self.constant(place, "int32", "int64").flat]

    def listed(self, option: str) -> list[int]:
        """An option that is a vector. The schema's package gives 0 for one that is absent."""
        values = self.options[f"{option}AsNumpy"]
        return [int(value) for value in values] if np.ndim(values) else []

    @property
    def output(self) -> Tensor:
        return only(self.outputs, "output")


class FloatNode(NamedTuple):
    """A node of an ONNX file that ONNX Runtime computes in floats.

    Attributes
    ----------
    place : int
        Its index among the file's nodes.
    name : str
        Its name in the file.
    operator : str
        Its operator, such as "Conv".
    reason : str
        Why it does not run on codes.

    Examples
    --------
    >>> from clquant import onnx
    >>> [node] = onnx.load("classifier.onnx").float_nodes
    >>> node.operator, node.reason
    ('Tanh', 'ONNX Runtime has no quantized form of it')
    """

    place: int
    name: str
    operator: str
    reason: str


@dataclass(frozen=True)
class Graph:
    tensors: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    fused_away: frozenset[str] = frozenset()  # the file's tensors that its runtime never makes
    float_nodes: tuple[FloatNode, ...] = ()
    runtime_options: tuple[tuple[str, str], ...] = ()
    resources: tuple[tuple[int, int], ...] = ()  # the indexes of their first and last values


def only(values: Sequence[Value], what: str) -> Value:
    if len(values) != 1:
        raise ValueError(f"it needs one {what}, but has {len(values)}")
    return values[0]


def require_types(tensors: list[Tensor], *dtypes: str) -> None:
    """All have the same type, which is one of these."""
    found = sorted({tensor.dtype.name for tensor in tensors})
    if len(found) > 1 or found[0] not in dtypes:
        raise ValueError(f"it has {' with '.join(found)} where it takes {' or '.join(dtypes)}")
