"""The one path from an operator's arguments to the core: run it, repeat it or validate it."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np

from clquant import _core
from clquant._base import _dtypes
from clquant._runtime import _repeats, _tracing
from clquant._runtime._array import Array, Described, Resident, Spec
from clquant._runtime._context import Context, current_context
from clquant._runtime._results import Checked, OneArray
from clquant._runtime._view import View

Parameters = ParamSpec("Parameters")
Results = TypeVar("Results")
NO_CHOICE = (0, 0, 0, 0)


def one_or_all(results: list[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@dataclass(slots=True)
class Call:
    """An operator of the core with its arguments, by the names in its C description."""

    op: str
    arguments: dict[str, Any]
    label: str = ""
    present: Callable[[Any], Any] | None = None
    """Gives the result its public form."""
    in_place: bool = False

    def lowered(self) -> tuple[str, str, dict[str, Any]]:
        arguments = {
            name: value._view if isinstance(value, Described) else value
            for name, value in self.arguments.items()
        }
        return self.op, self.label or self.op, arguments

    def placement(self) -> tuple[Context, bool]:
        """The context to run in, and whether the result stays there."""
        context, on_device = None, False
        for name, value in self.arguments.items():
            if isinstance(value, Resident):
                context = context or value._context
                on_device = on_device or isinstance(value, Array)
            elif isinstance(value, Spec):
                raise TypeError(
                    f"{self.label or self.op}: {name} is a Spec, which holds no data. "
                    "Pass an array, or use clq.validate"
                )
        return context or current_context(), on_device

    def recorder(self) -> _tracing.Recorder | None:
        """What records the call instead, if any of its arrays is traced."""
        for value in self.arguments.values():
            if isinstance(value, Array) and (storage := _tracing.storage_of(value._view)):
                return storage.recorder
        return None

    def check(self) -> Any:
        op, label, arguments = self.lowered()
        for name, value in arguments.items():
            if _tracing.storage_of(value):
                arguments[name] = value._replace(buffer=None)
        views = map(View._make, _core.check(op, label, arguments))
        return one_or_all([Spec(view.shape, view.dtype) for view in views])

    def signature(self, variant: str | None = None) -> str:
        """What a winner is kept under: types, shapes and options, but no values and no places."""
        parts = [self.op]
        for name, value in sorted(self.lowered()[2].items()):
            if name in ("out", "variant"):
                continue
            if isinstance(value, np.ndarray):
                parts.append(f"{name}={_dtypes.name_of(value.dtype)}{list(value.shape)}")
            elif isinstance(value, View):
                packing = f"/{value.layout}" if value.layout else ""
                parts.append(f"{name}={value.dtype}{list(value.shape)}{packing}")
            elif isinstance(value, str | int | np.integer):
                parts.append(f"{name}={value}")
        return " ".join([*parts, f"variant={variant}"] if variant else parts)

    def tuned(self, context: Context) -> tuple[str | None, _core.Choice]:
        """The variant to ask for, and the choice."""
        forced = self.arguments.get("variant")
        winners = context._winners.get(self.op)
        winner = winners and winners.get(self.signature(forced))
        if not winner or forced not in (None, winner.variant):
            return forced, NO_CHOICE
        try:
            _core.choose_variant(context._handle, self.op, self.op, winner.variant)
        except (ValueError, _core.DeviceError):
            return forced, NO_CHOICE
        return winner

    def run(self) -> Any:
        if recorder := self.recorder():
            return one_or_all(recorder.record(self.op, self.label or self.op, self.arguments))
        return self.run_by(_core.run)

    def run_by(self, runner: Callable[..., list[Any]]) -> Any:
        context, on_device = self.placement()
        op, label, arguments = self.lowered()
        arguments["variant"], choice = self.tuned(context)
        results = runner(context._handle, op, label, arguments, not on_device, choice)
        if not results:
            return self.arguments["out"]
        result = one_or_all([Array(view, context) for view in results] if on_device else results)
        return self.present(result) if self.present else result

    def is_plain(self) -> bool:
        """Whether `run` is one run of the core, with the result as that gives it."""
        return type(self) is Call and self.present is None


class Admitted(NamedTuple):
    call: Call
    out: int | None
    """The place of `out` among the arguments, or -1. None if the plan must not be kept."""


def admitted(
    describe: Callable[..., Call], args: tuple[Any, ...], kwargs: dict[str, Any], owner: object
) -> Admitted:
    """Describe a call, and make room for its plan under `owner`, which lives for good."""
    _core.admit(owner, args, kwargs, _repeats.free_arguments(describe, args, kwargs))
    runs = _core.run_count()
    call = describe(*args, **kwargs)
    out = call.arguments.get("out")
    values = enumerate((*args, *kwargs.values()))
    place = -1 if out is None else next((at for at, value in values if value is out), None)
    return Admitted(call, place if _core.run_count() == runs else None)


def _recorded(describe: Callable[..., Call], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Run a call that has come twice, and have the core keep its plan if that is sound."""
    call, out = admitted(describe, args, kwargs, describe)
    if out is None or not call.is_plain():
        return call.run()
    return call.run_by(lambda *run: _core.run_and_record(describe, args, kwargs, out, run))


def perform(describe: Callable[..., Call], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """`describe(*args, **kwargs).run()`, for a function that lives as long as the process."""
    result = _core.repeat(describe, args, kwargs)
    if result is None:
        return describe(*args, **kwargs).run()
    return _recorded(describe, args, kwargs) if result is True else result


def run_op(op: str, arguments: dict[str, Any]) -> Any:
    """`Call(op, arguments).run()`, for an operator with no public function that runs often."""
    return perform(Call, (op, arguments), {})


@dataclass(frozen=True)
class _Operator:
    function: Callable[..., Any]
    describe: Callable[..., Call]
    op: str
    record: type[tuple[Any, ...]] | None = None

    def named(self, result: Any) -> Any:
        """The result in its public form."""
        return result if self.record is None else tuple.__new__(self.record, result)


class Layer:
    """An operator with weights of its own, which `validate`, `configure` and `variants` take."""

    _op: str
    _describe: Callable[..., Call]
    __call__: Callable[..., Any]


_operators: dict[str, _Operator] = {}


@dataclass
class operator_giving(Generic[Results]):
    """Make a public operator of a function that describes its call of the core's `op`.

    `Results` is a callable that tells a type checker what it returns, as in `_results`. `record`
    is the named tuple that holds two results. A call that has `present` is never repeated by the
    core, so a `shortcut` with the same parameters may run it in another way.
    """

    op: str
    prefix: str = ""
    record: type[tuple[Any, ...]] | None = None
    shortcut: Callable[..., Any] | None = None

    def __call__(self, describe: Callable[Parameters, Call]) -> Checked[Parameters] | Results:
        record = self.record

        def usual(*args: Any, **kwargs: Any) -> Any:
            if record is None:
                return perform(describe, args, kwargs)
            return tuple.__new__(record, perform(describe, args, kwargs))

        function = functools.wraps(describe)(self.shortcut or usual)
        signature = inspect.signature(describe).replace(return_annotation=inspect.Signature.empty)
        vars(function)["__signature__"] = signature
        _operators[self.prefix + describe.__name__] = _Operator(function, describe, self.op, record)
        return function


operator = operator_giving[OneArray]


def find_operator(op: Callable[..., Any] | str) -> _Operator:
    if isinstance(op, str):
        found = _operators.get(op)
    elif isinstance(op, Layer):
        found = _Operator(op, op._describe, op._op)
    else:
        found = next((each for each in _operators.values() if each.function is op), None)
    if found is None:
        names = ", ".join(sorted(_operators))
        raise ValueError(f"op must be one of clquant's operators ({names}), not {op!r}")
    return found


def variants(op: Callable[..., Any] | str) -> list[str]:
    """List the kernel variants of an operator that the current device can run.

    Parameters
    ----------
    op : operator, layer or str
        One of clquant's operators or its name, or a layer such as a `Linear`.

    Returns
    -------
    list of str
        The names that the operator takes as `variant`, best first. All give the same bits.

    Raises
    ------
    ValueError
        If `op` is no operator.

    Examples
    --------
    >>> "portable" in clq.variants(clq.matmul)
    True
    """
    return _core.variants(current_context()._handle, find_operator(op).op)


def validate(op: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Any:
    """Check a call without running it, and describe its result.

    It needs no device. Faults that depend on the data, such as an overflow, show only in a run.

    Parameters
    ----------
    op : operator, layer or str
        One of clquant's operators or its name, or a layer such as a `Linear`.
    *args, **kwargs
        The operator's arguments. A `Spec` may stand for any array.

    Returns
    -------
    Spec or a pair of them
        The shape and type of each result.

    Raises
    ------
    TypeError, ValueError
        If the operator would raise them for these arguments, or `op` is no operator.

    Examples
    --------
    >>> clq.validate(clq.matmul, clq.Spec((8, 2, 3), np.int8), clq.Spec((3, 5), np.uint8))
    Spec((8, 2, 5), 'int32')
    """
    found = find_operator(op)
    return found.named(found.describe(*args, **kwargs).check())
