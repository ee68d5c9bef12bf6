"""Weights in a device's own layout."""

from __future__ import annotations

import copy
import copyreg
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import _core
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input
from clquant._runtime._array import Array, Packed, Resident, Spec, copied
from clquant._runtime._call import Call, operator_giving
from clquant._runtime._context import Context
from clquant._runtime._pickling import Unpickled, UnpickledArray
from clquant._runtime._view import View

_UNPADDED = 4  # a layout of csrc/ops/matmul/weights.h


class Deferred(Packed):
    """Weights with four axes, which may be filters or batches of matrices. They stay plain on the
    device, and each use's layout is made at its first call."""

    def __init__(self, weights: Array, variant: str | None) -> None:
        self._weights = weights
        self._variant = variant
        self._filters: dict[bool, Packed] = {}

    @property
    def _context(self) -> Context:  # type: ignore[override]
        return self._weights.context

    @property
    def plain(self) -> Resident:
        """Not an `Array`, which would keep a call's result on the device."""
        return Resident(self._weights._view, self._context)

    def _place(self) -> str:
        return super()._place() if self._variant else self._weights._place()

    def _packed(self, matrices: Array) -> Packed:
        packed: Packed = Call.run(_describe_packing(matrices, self._variant))
        return packed

    @functools.cached_property
    def _view(self) -> View:  # type: ignore[override]
        return self._packed(self._weights)._view

    def as_filters(self, channels_first: bool) -> Packed:
        if channels_first not in self._filters:
            order = (0, 2, 3, 1) if channels_first else (0, 1, 2, 3)
            turned = self._weights._viewed(self._weights._geometry().transpose(order))
            rows = turned.reshape(self.shape[0], math.prod(self.shape[1:]))
            self._filters[channels_first] = self._packed(rows.T)
        return self._filters[channels_first]

    @property
    def shape(self) -> tuple[int, ...]:
        return self._weights.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._weights.dtype

    def numpy(self) -> np.ndarray:
        return self._weights.numpy()


def _is_mostly_padding(shape: tuple[int, ...], layout: int) -> bool:
    """Whether a layout would make weights both large and eight times their own size."""
    if len(shape) < 2:
        return False
    size: int = Call("pack", {"b": Spec(shape, "int8"), "layout": layout}).check().shape[0]
    return size >= max(8 * math.prod(shape), 16 << 20)


class _Pack(Call):
    """The core gives the bytes of a layout, which depends on the device and always stays there."""

    def placement(self) -> tuple[Context, bool]:
        context, _ = super().placement()
        self.arguments["variant"], layout = _core.choose_variant(
            context._handle, "pack", "pack", self.arguments["variant"]
        )
        is_wasteful = _is_mostly_padding(self.arguments["b"].shape, layout)
        self.arguments["layout"] = _UNPADDED if is_wasteful else layout
        return context, True

    def check(self) -> Spec:
        super().check()
        return Spec(self.arguments["b"].shape, self.arguments["b"].dtype)

    def run(self) -> Any:
        weights = self.arguments["b"]
        if self.recorder():  # they change from run to run, so each product packs them
            self.check()
            return copy.deepcopy(weights)
        if weights.ndim != 4 or (isinstance(weights, Packed) and not isinstance(weights, Deferred)):
            return super().run()
        context, _ = self.placement()
        if isinstance(weights, Deferred):
            return Deferred(weights._weights, self.arguments["variant"])
        self.check()
        source = weights._view if isinstance(weights, Array) else weights
        return Deferred(copied(source, context), self.arguments["variant"])


def _describe_packing(b: Input | Packed, variant: str | None) -> Call:
    weights = _arguments.operand(b)
    arguments: dict[str, Any] = {"b": weights, "layout": 1, "variant": variant}
    dtype, shape = weights.dtype.name, weights.shape

    def as_packed(storage: Array) -> Packed:
        view = (storage._view.buffer, dtype, shape, (0,) * len(shape), 0, arguments["layout"])
        return Packed(view, storage.context, arguments["variant"])

    return _Pack("pack", arguments, present=as_packed)


@operator_giving[Callable[..., Packed]]("pack")
def pack(b: Input | Packed, *, variant: str | None = None) -> Call:
    """Put weights on the device, in the layout that its kernel reads fastest.

    One `Packed` serves every number of rows. Weights with four axes may be filters or matrices, so
    they stay plain on the device, and gain each layout at its first use.

    Parameters
    ----------
    b : array_like, Array or Packed
        int8 or uint8 codes: `matmul`'s b, or `conv2d`'s w.
    variant : str, optional
        Pack for this variant of `matmul` instead of the best. A call that forces a variant with
        another layout packs the weights again each time.

    Returns
    -------
    Packed
        The weights, to pass in the place of `b`.

    Raises
    ------
    TypeError
        If `b` does not hold 8-bit codes.
    ValueError
        If `b` has too few axes, or the variant is unknown.

    Examples
    --------
    >>> weights = clq.pack(np.array([[1, 2], [3, 4]], np.int8))
    >>> clq.matmul(np.array([[1, 1]], np.int8), weights).tolist()
    [[4, 6]]
    """
    return _describe_packing(b, variant)


class _UnpickledMatrices(Unpickled, Packed):  # type: ignore[override]
    _put_on_device = staticmethod(pack)


def unpickled_weights(values: NDArray[Any]) -> Packed:
    """They are packed anew, since a layout suits one device."""
    return (
        Deferred(UnpickledArray(values), None) if values.ndim == 4 else _UnpickledMatrices(values)
    )


for kind in (Packed, Deferred, _UnpickledMatrices):
    copyreg.pickle(kind, lambda packed: (unpickled_weights, (packed.numpy(),)))
