"""What operators return, for type checkers.

An operator's type is the union of two callables, and a call must suit both. `Checked` has the
operator's own parameters and adds nothing to the result. One of the protocols below takes any
arguments, and says which result they give. So each signature is written once.
"""

from __future__ import annotations

import collections
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from clquant._runtime._array import Array, Packed

Parameters = ParamSpec("Parameters")
Out = TypeVar("Out", bound=NDArray[Any] | Array)
OnHost = TypeVar("OnHost", covariant=True)
OnDevice = TypeVar("OnDevice", covariant=True)

Checked: TypeAlias = Callable[Parameters, NoReturn]


class _Options(Protocol):
    """A stage, an activation, an accumulator or a descriptor. Its fields are taken to be on the
    host, since its type does not say."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


# Whatever is known not to be an Array. ArrayLike would not do, since an Array is one.
_Value: TypeAlias = NDArray[Any] | np.generic | float | str | type | np.dtype[Any] | None
NoArray: TypeAlias = _Value | Packed | _Options | Callable[..., object] | Sequence["NoArray"]


# Where an argument's type holds an Any, as NDArray[Any] does, and suits overloads that declare it
# differently, mypy gives Any. Type variables make them all declare it as what it is.
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
HostA = TypeVar("HostA", bound=NoArray)
HostB = TypeVar("HostB", bound=NoArray)
HostC = TypeVar("HostC", bound=NoArray)


class Placed(Protocol[OnHost, OnDevice]):
    """The result is `out`. Without one it is on the device if any argument is an `Array`."""

    @overload
    def __call__(
        self, a: A = ..., b: B = ..., c: C = ..., /, *args: Any, out: Out, **kwargs: Any
    ) -> Out: ...
    @overload
    def __call__(
        self, a: Array, b: B = ..., c: C = ..., /, *args: Any, out: None = ..., **kwargs: Any
    ) -> OnDevice: ...
    @overload
    def __call__(
        self, a: A, b: Array, c: C = ..., /, *args: Any, out: None = ..., **kwargs: Any
    ) -> OnDevice: ...
    @overload
    def __call__(
        self, a: A, b: B, c: Array, /, *args: Any, out: None = ..., **kwargs: Any
    ) -> OnDevice: ...
    @overload
    def __call__(
        self,
        a: HostA = ...,
        b: HostB = ...,
        c: HostC = ...,
        /,
        *args: NoArray,
        out: None = ...,
        **kwargs: NoArray,
    ) -> OnHost: ...
    @overload
    def __call__(
        self, a: A = ..., b: B = ..., c: C = ..., /, *args: Any, out: D = ..., **kwargs: Any
    ) -> OnHost | OnDevice: ...


class InPlace(Protocol):
    """The result is the first argument."""

    @overload
    def __call__(self, first: Out, /, *args: Any, **kwargs: Any) -> Out: ...
    @overload
    def __call__(self, **kwargs: Any) -> NDArray[Any] | Array: ...


class AnyResult(Protocol):
    """Any of these protocols, to take an operator's type apart again."""

    def __call__(self, *args: object, **kwargs: object) -> Any: ...


class Joined(Protocol):
    """As `Placed`, for an operator whose first argument is a sequence of arrays."""

    @overload
    def __call__(self, *args: Any, out: Out, **kwargs: Any) -> Out: ...
    @overload
    def __call__(self, first: Sequence[Array], /, *args: Any, **kwargs: Any) -> Array: ...
    @overload
    def __call__(self, *args: NoArray, **kwargs: NoArray) -> np.ndarray: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> np.ndarray | Array: ...


OneArray: TypeAlias = Placed[np.ndarray, Array]
Operator: TypeAlias = Checked[Parameters] | OneArray


def placed(function: Callable[Parameters, np.ndarray | Array]) -> Operator[Parameters]:
    """Gives an operator's type to a function that is no operator, but places its result as one."""
    return cast(OneArray, function)


def generic_record(name: str, fields: str, module: str) -> Any:
    """A named tuple that takes a type in brackets."""
    make: Any = collections.namedtuple
    record = make(name, fields, module=module)
    record.__class_getitem__ = classmethod(types.GenericAlias)
    return record
