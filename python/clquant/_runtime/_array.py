"""Arrays that are not on the host: on a device, packed there, or only described."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsIndex, TypeAlias, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike, DTypeLike, NDArray

from clquant import _core
from clquant._base import _display, _dtypes
from clquant._base._host import host_array
from clquant._runtime import _dlpack, _to_pyopencl, _tracing
from clquant._runtime._context import Context, current_context
from clquant._runtime._view import View

_Comparison: TypeAlias = Callable[["Array", object], NDArray[np.bool_]]

_ANCHOR = np.empty(1, np.dtype([]))  # its elements have no bytes
_ANCHOR_ADDRESS = _ANCHOR.ctypes.data
_SHOWN_ROWS, _SHOWN_COLUMNS = 8, 12


@functools.lru_cache(maxsize=1024)
def _stand_in(shape: tuple[int, ...], strides: tuple[int, ...]) -> NDArray[Any]:
    """A NumPy view with no memory behind it, to have NumPy work out views. A traceback or a
    debugger may print it, which reads nothing since its elements have no bytes."""
    return as_strided(_ANCHOR, shape, strides)


@functools.lru_cache(maxsize=1024)
def _dense_strides(shape: tuple[int, ...], dtype: str) -> tuple[int, ...]:
    size = _dtypes.named(dtype).itemsize
    return tuple(size * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@functools.lru_cache(maxsize=1024)
def _is_dense(shape: tuple[int, ...], strides: tuple[int, ...], dtype: str) -> bool:
    axes = zip(shape, strides, _dense_strides(shape, dtype), strict=True)
    return 0 in shape or all(size == 1 or stride == dense for size, stride, dense in axes)


def _has_values(other: object) -> bool:
    """Anything else, such as None or a name, is simply unequal to an array."""
    listed = isinstance(other, numbers.Number | Sequence) or hasattr(other, "__array__")
    return listed and not isinstance(other, str | bytes | type)


def _by_values(compare: Callable[[Any, Any], Any]) -> _Comparison:
    def method(self: Array, other: object) -> Any:
        return compare(self.numpy(), other) if _has_values(other) else NotImplemented

    return method


class Described:
    """A shape and a type, in the form that the core reads."""

    __slots__ = ("_view",)
    _view: View

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return self._view.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The elements' NumPy type."""
        return _dtypes.named(self._view.dtype)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)


class Spec(Described):
    """A shape and a type with no data, which stands for an array in `validate`.

    Parameters
    ----------
    shape : int or sequence of int
        The size of each axis.
    dtype : dtype
        bool, an integer type, float16, float32, float64, or one of ml_dtypes' floats.

    Raises
    ------
    TypeError
        If a device cannot hold `dtype`.
    ValueError
        If a size is negative.

    Examples
    --------
    >>> clq.validate(clq.row_sums, clq.Spec((8, 100), np.int8))
    Spec((8,), 'int32')
    """

    __slots__ = ()

    def __init__(self, shape: int | Sequence[int], dtype: DTypeLike) -> None:
        name = _dtypes.one_of(dtype, _dtypes.STORABLE, "dtype")
        sizes = np.broadcast_to(np.empty((), _dtypes.named(name)), shape).shape
        self._view = View(None, name, sizes, _dense_strides(sizes, name))

    def __setstate__(self, state: tuple[None, dict[str, _core.View]]) -> None:
        self._view = View(*state[1]["_view"])  # a pickle from 0.1.0 has a plain tuple

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Spec) and self._view == other._view

    def __hash__(self) -> int:
        return hash(self._view)

    def __repr__(self) -> str:
        return f"Spec({self.shape}, {self._view.dtype!r})"


class Resident(Described):
    """Data on a device. It keeps its context alive."""

    __slots__ = ("_context",)

    def __init__(self, view: _core.View, context: Context) -> None:
        self._view = tuple.__new__(View, view)
        self._context = context

    @property
    def context(self) -> Context:
        """The `Context` whose device holds the data."""
        return self._context

    def _place(self) -> str:
        return f"on {self._context.device.name}"

    def __repr__(self) -> str:
        kind = "Array" if isinstance(self, Array) else "Packed"
        size = _display.byte_size(math.prod(self.shape) * self.dtype.itemsize)
        return f"<clquant.{kind} {self.shape} {self.dtype}, {size}, {self._place()}>"


class Packed(Resident):
    """Weights in a device's own layout, from `pack`.

    Pass them as `matmul`'s b or `conv2d`'s w. Unlike an `Array`, they do not keep a call's result
    on the device. They cannot be changed or indexed, and a `Packed` equals only itself: to compare
    values, use `numpy`.

    Examples
    --------
    >>> weights = clq.pack(np.int8([[1, 2], [3, 4]]))
    >>> weights.shape, weights.numpy().tolist()
    ((2, 2), [[1, 2], [3, 4]])
    """

    __slots__ = ("_variant",)

    def __init__(self, view: _core.View, context: Context, variant: str | None = None) -> None:
        super().__init__(view, context)
        self._variant = variant

    def _place(self) -> str:
        return f"for {self._variant} {super()._place()}" if self._variant else super()._place()

    def __eq__(self, other: object) -> bool:
        if _has_values(other):
            raise TypeError("a clq.Packed cannot be compared with values. Compare its .numpy()")
        return NotImplemented

    __hash__ = object.__hash__

    def __deepcopy__(self, memo: dict[int, Any]) -> Packed:
        return self  # nothing can change it

    def __copy__(self) -> Packed:
        return self

    def numpy(self) -> np.ndarray:
        """Wait for the device and copy the weights to the host.

        Returns
        -------
        ndarray
            The weights as they were before packing.
        """
        (transposed,) = _core.run(self._context._handle, "unpack", "numpy", {"b": self._view}, True)
        return np.asarray(transposed).swapaxes(-1, -2)


class Array(Resident):
    """An array on a device, from `to_device`, `empty` or an operator.

    An operator that is given one leaves its result on the device too. Slices and `.T` are views, as
    in NumPy, and a slice can be assigned to. Arithmetic is left to clquant's operators.

    `np.asarray`, comparisons and `in` wait for the device, copy the values to the host and give
    NumPy's answer. As a key of a dict or a member of a set, an array goes by its identity.

    Examples
    --------
    >>> x = clq.to_device(np.arange(6, dtype=np.int8)).reshape(2, 3)
    >>> x[:, 0] = -1
    >>> x.T.numpy().tolist()
    [[-1, -1], [1, 4], [2, 5]]
    >>> (x[1] > 0).tolist(), 3 in x
    ([False, True, True], False)
    """

    __slots__ = ()

    def numpy(self) -> np.ndarray:
        """Wait for the device and copy the array to the host.

        Returns
        -------
        ndarray
            A new array with the same shape, type and values.
        """
        (result,) = _core.run(self._context._handle, "copy", "numpy", {"x": self._view}, True)
        return np.asarray(result)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a clq.Array is on a device, and reaches NumPy only as a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def to_pyopencl(self, queue: Any = None) -> Any:
        """Share the array's memory with PyOpenCL.

        Parameters
        ----------
        queue : pyopencl.CommandQueue, optional
            The result's queue, which is the context's own by default. What that queue is given from
            now on follows clquant's calls so far.

        Returns
        -------
        pyopencl.array.Array
            An array on the same memory.

        Raises
        ------
        ImportError
            If the `pyopencl` extra is not installed.
        ValueError
            If `queue` belongs to another OpenCL context.

        Examples
        --------
        >>> clq.to_device(np.int8([1, 2])).to_pyopencl().get().tolist()
        [1, 2]
        """
        return _to_pyopencl.shared(self._view, self._context.pyopencl_queue(), queue)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _dlpack.place_of(self._context)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device is None or dl_device == self.__dlpack_device__():
            source = copied(self._view, self._context) if copy else self
            return _dlpack.device_capsule(
                source._view, self._context, stream, max_version, bool(copy)
            )
        if dl_device != _dlpack.HOST or copy is False:
            raise BufferError(
                "__dlpack__: the array can leave its device only as a copy on the host"
            )
        return _dlpack.host_capsule(self.numpy(), max_version)

    def __copy__(self) -> Array:
        return self[...]

    def __deepcopy__(self, memo: dict[int, Any]) -> Array:
        return copied(self._view, self._context)

    def _place(self) -> str:
        place = super()._place()
        return place if self._is_dense() else f"strides {self._view.strides}, {place}"

    def __str__(self) -> str:
        return str(self.numpy())

    def _readable(self) -> Array | NDArray[Any]:
        return self

    def _repr_html_(self) -> str:
        """The corner of its first matrix, which is all that is fetched."""
        if 0 in self.shape:
            return _display.html_table(repr(self), [], [])
        matrix = self._readable()[(0,) * (self.ndim - 2) + (...,)][(None,) * (2 - self.ndim)]
        corner = np.asarray(matrix[:_SHOWN_ROWS, :_SHOWN_COLUMNS])
        taller, wider = (
            int(all_ > shown) for all_, shown in zip(matrix.shape, corner.shape, strict=True)
        )
        rows: list[list[object]] = [[at, *row, *"…" * wider] for at, row in enumerate(corner)]
        first = f"[{'0, ' * (self.ndim - 2)}:, :]" if self.ndim > 2 else ""
        header = [first, *range(corner.shape[1]), *"…" * wider]
        return _display.html_table(repr(self), header, rows + [["…"] * len(header)] * taller)

    def __len__(self) -> int:
        return len(self._geometry())

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __iter__(self) -> Iterator[Array]:
        return (self[at] for at in range(len(self)))

    def __contains__(self, value: object) -> bool:
        return value in self.numpy()

    __eq__: _Comparison = _by_values(operator.eq)  # type: ignore[assignment]
    __ne__: _Comparison = _by_values(operator.ne)  # type: ignore[assignment]
    __lt__: _Comparison = _by_values(operator.lt)
    __le__: _Comparison = _by_values(operator.le)
    __gt__: _Comparison = _by_values(operator.gt)
    __ge__: _Comparison = _by_values(operator.ge)
    __hash__ = object.__hash__  # a dict finds a key by its identity, before it compares

    def _is_dense(self) -> bool:
        view = self._view
        return _is_dense(view.shape, view.strides, view.dtype)

    def _geometry(self) -> NDArray[np.void]:
        """Its shape and strides, to index, transpose or broadcast and then give to `_viewed`."""
        return _stand_in(self._view.shape, self._view.strides)

    def _moved(self, geometry: NDArray[np.void]) -> _core.View:
        buffer, dtype, _, _, offset, _ = self._view
        moved = geometry.ctypes.data - _ANCHOR_ADDRESS if geometry.size else 0
        return buffer, dtype, geometry.shape, geometry.strides, offset + moved, 0

    def _viewed(self, geometry: NDArray[np.void]) -> Array:
        return Array(self._moved(geometry), self._context)

    @property
    def T(self) -> Array:
        """A view with the axes in reverse order."""
        return self._viewed(self._geometry().T)

    def reshape(self, *shape: SupportsIndex | Sequence[SupportsIndex]) -> Array:
        """Give the same elements, in row-major order, another shape.

        Parameters
        ----------
        *shape : int or sequence of int
            The new sizes. One may be -1, for whatever is left.

        Returns
        -------
        Array
            A view if the array is contiguous, and otherwise a copy.

        Raises
        ------
        ValueError
            If the shape has another number of elements.
        """
        unplaced: Any = _stand_in(self.shape, (0,) * self.ndim)
        sizes = unplaced.reshape(*shape).shape
        source = self if self._is_dense() else self.__deepcopy__({})
        return source._viewed(_stand_in(sizes, _dense_strides(sizes, self._view.dtype)))

    def __getitem__(self, index: Any) -> Array:
        parts = index if isinstance(index, tuple) else (index,)
        for part in parts:
            basic = part is None or part is ... or isinstance(part, int | np.integer | slice)
            if not basic or isinstance(part, bool):
                raise TypeError(
                    f"a clq.Array takes integers, slices, None and ... as indexes, not "
                    f"{type(part).__name__}. For others, index its .numpy()"
                )
        # With an ellipsis NumPy gives a view even of one element, and so reads nothing.
        return self._viewed(self._geometry()[parts if ... in parts else (*parts, ...)])

    def __setitem__(self, index: Any, values: ArrayLike | Array) -> None:
        target = self[index]
        source = assigned(values, target)
        arguments = {
            "x": source._view if isinstance(source, Array) else source,
            "out": target._view,
        }
        _core.run(self._context._handle, "copy", "assignment", arguments, False)


def assigned(values: ArrayLike | Array, target: Array) -> NDArray[Any] | Array:
    """The values in the target's shape and type."""
    dtype = target.dtype
    if isinstance(values, Array) and values.dtype == dtype:
        return values._viewed(np.broadcast_to(values._geometry(), target.shape))
    given = host_array(values, "assignment: the source")
    with np.errstate(invalid="ignore"):
        converted = given.astype(dtype, copy=False)
    if dtype.kind in "iub" and converted is not given and not np.array_equal(converted, given):
        raise ValueError(f"assignment: the values do not all fit the array's type, {dtype}")
    return np.broadcast_to(converted, target.shape)


def copied(source: NDArray[Any] | _core.View, context: Context) -> Array:
    if storage := _tracing.storage_of(source):
        return cast(Array, storage.recorder.copied(View._make(source)))
    (view,) = _core.run(context._handle, "copy", "to_device", {"x": source}, False)
    return Array(view, context)


def to_device(x: ArrayLike | Array) -> Array:
    """Copy an array to the current context's device.

    Parameters
    ----------
    x : array_like or Array
        Booleans, integers or floats, in any layout.

    Returns
    -------
    Array
        The copy, with the same shape and type. An `Array` that is there already is returned itself.

    Raises
    ------
    TypeError
        If a device cannot hold x's type.
    ValueError
        If `x` has masked values.
    MemoryError
        If it does not fit the device.

    Examples
    --------
    >>> sums = clq.row_sums(clq.to_device(np.int8([[1, 2], [3, 4]])))
    >>> type(sums).__name__, sums.numpy().tolist()
    ('Array', [3, 7])
    """
    context = current_context()
    if isinstance(x, Array) and context._shares_arrays_with(x.context):
        return x
    return copied(host_array(x, "to_device: x"), context)


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> Array:
    """Allocate an array on the current context's device.

    Parameters
    ----------
    shape : int or sequence of int
        The size of each axis.
    dtype : dtype
        bool, an integer type, float16, float32, float64, or one of ml_dtypes' floats.

    Returns
    -------
    Array
        An array with undefined contents.

    Raises
    ------
    TypeError
        If a device cannot hold `dtype`.
    ValueError
        If a size is negative.
    MemoryError
        If it does not fit the device.

    Examples
    --------
    >>> out = clq.empty(2, np.int32)
    >>> clq.row_sums(np.int8([[1, 2], [3, 4]]), out=out).numpy().tolist()
    [3, 7]
    """
    spec = Spec(shape, dtype)
    if recorder := _tracing.capturing.recorder:
        return cast(Array, recorder.empty(spec._view))
    context = current_context()
    buffer = _core.allocate(context._handle, math.prod(spec.shape) * spec.dtype.itemsize)
    return Array(spec._view._replace(buffer=buffer), context)
