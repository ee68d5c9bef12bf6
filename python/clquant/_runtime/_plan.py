"""Calls that are configured once and run many times."""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clquant import _core
from clquant._base import _display
from clquant._runtime import _arguments
from clquant._runtime._array import Array, Described, Resident, copied
from clquant._runtime._border import BorderSize
from clquant._runtime._call import Call, admitted, find_operator
from clquant._runtime._configured import Hints, Launch, configured
from clquant._runtime._context import Context
from clquant._runtime._queues import Event, Queue
from clquant._runtime._replacements import Template, refuse_host_result
from clquant._runtime._windows import Bounds, Window, bounds_of

PLACES = ("out", "second_out")
_LARGEST_BATCH_MODIFIER = 31
_serials = itertools.count()


class _Staying(NamedTuple):
    """The bound arrays that a run with some replacements still uses."""

    out: Array | None
    others: tuple[Resident, ...]


def kept_for_plan(value: Any, context: Context) -> Any:
    """Single values stay on the host, where they help to choose the kernel."""
    if not isinstance(value, np.ndarray):
        return value
    return value.copy() if value.size == 1 else copied(value, context)


class Plan:
    """A call that is checked, compiled and bound to its device arrays, from `configure`.

    Threads may share a plan.

    Examples
    --------
    >>> plan = clq.configure(clq.matmul, np.int8([[1, 2], [3, 4]]), np.int8([[1], [1]]))
    >>> plan.run().numpy().tolist()
    [[3], [7]]
    >>> plan.run(a=np.int8([[1, 0], [0, -1]])).numpy().tolist()
    [[1], [-1]]
    """

    def __init__(
        self,
        describe: Callable[..., Call],
        given: inspect.BoundArguments,
        named: Callable[[Any], Any] | None = None,
    ) -> None:
        call = describe(*given.args, **given.kwargs)
        self._label = call.label or call.op
        refuse_host_result(call.arguments, self._label)
        self._context, _ = call.placement()
        call.check()
        kept = {name: kept_for_plan(value, self._context) for name, value in call.arguments.items()}
        self._call = replace(call, arguments=kept)
        kept["variant"], choice = call.tuned(self._context)
        self._set_hints(Hints(choice=choice))
        kept["variant"] = self._whole.variant
        for place, view in zip(PLACES, self._whole.results, strict=False):
            if kept.get(place) is None:
                kept[place] = Array(view, self._context)
        self._named = named
        self._template = Template(describe, given, self._call)
        self._staying: dict[tuple[str, ...], _Staying] = {}
        self._event: Event | None = None
        self._result = self._result_with(kept["out"])

    def _set_hints(self, hints: Hints) -> None:
        self._whole = configured(self._call, self._context, hints)
        self._hints, self._handle = hints, self._whole.handle
        self._serial = next(_serials)  # stands for the call and its hints in the core's keys

    def _result_with(self, out: Array) -> Any:
        second = self._call.arguments.get("second_out")
        result: Any = out if second is None else (out, second)
        result = self._named(result) if self._named else result
        return self._call.present(result) if self._call.present else result

    def _with(self, changes: dict[str, Any]) -> Call:
        return replace(self._call, arguments={**self._call.arguments, **changes})

    def _staying_beside(self, changes: dict[str, Any]) -> _Staying:
        rest = {name: value for name, value in self._call.arguments.items() if name not in changes}
        out = rest.pop("out", None)
        return _Staying(out, tuple(each for each in rest.values() if isinstance(each, Resident)))

    def _run_bound_anew(
        self, bounds: Bounds | None, arrays: dict[str, Any], ticket: _core.Ticket | None
    ) -> Array:
        """Run as a repeated call does, with a workspace from the pool. Gives `out`."""
        found: Array | bool | None = None
        if staying := self._staying.get(tuple(arrays)):
            found = _core.repeat(Plan, (self._serial, bounds, *staying), arrays, ticket)
            if isinstance(found, Array):
                return found

        def describe(*_: object, **given: Any) -> Call:
            return self._with(self._template.changes(given))

        changes = self._template.changes(arrays)
        staying = self._staying[tuple(arrays)] = self._staying_beside(changes)
        key = (self._serial, bounds, *staying)
        # A result may have more windows than the core keeps plans, so each must come twice.
        is_due = found or bounds is None
        call, out = admitted(describe, key, arrays, Plan) if is_due else (self._with(changes), None)
        handle = configured(call, self._context, self._hints, bounds).handle
        if out is not None:
            _core.record(Plan, key, arrays, out, handle, self._label)
        _core.run_configured(handle, self._label, ticket)
        result: Array = call.arguments["out"]
        return result

    def run(self, window: Window = None, *, queue: Queue | None = None, **arrays: Any) -> Any:
        """Enqueue the work, and return the whole result.

        The first run with some other arrays is planned. Later runs with arrays that are laid out
        like those only bind them.

        Parameters
        ----------
        window : tuple of slices, optional
            The part of the result to write, with a step of 1. The default is all of it.
        queue : Queue, optional
            Where to enqueue the work. The default is the context's own queue.
        **arrays : Array or array_like
            Arrays that take the place of bound ones for this run alone, by the operator's names
            for them, or of the result as `out`. Each has the shape and type of the original.

        Returns
        -------
        Array or a pair of them
            The result, which is the same object in each run unless `out` is replaced.

        Raises
        ------
        TypeError
            If a name is not one of the call's arrays, or `out` is not an `Array`.
        ValueError
            If an array has another shape, type or context, or the plan takes no such window.
        OverflowError
            If the operator would raise it for these values.

        Examples
        --------
        >>> rows = clq.to_device(np.int8([[1, 2], [3, 4], [5, 6]]))
        >>> plan = clq.configure(clq.row_sums, rows[:1])
        >>> [plan.run(a=rows[at : at + 1]).numpy().item() for at in range(3)]
        [3, 7, 11]
        """
        is_as_bound = window is None and not arrays
        if is_as_bound and queue is None and _core.run_configured(self._handle, self._label):
            self._event = None
            return self._result
        if not isinstance(queue, Queue | None):
            raise TypeError(f"{self._label}: queue must be a clq.Queue, not {queue!r:.60}")
        bounds = None if window is None else bounds_of(window, self._shape, self._label)
        event = Event(_core.create_event(), queue.profiling) if queue else None
        ticket = (queue._handle, event._handle) if queue and event else None
        out = bound_out = self._call.arguments["out"]
        if arrays or bounds or not _core.run_configured(self._handle, self._label, ticket):
            out = self._run_bound_anew(bounds, arrays, ticket)
        self._event = event
        return self._result if out is bound_out else self._result_with(out)

    @property
    def _shape(self) -> tuple[int, ...]:
        first: Described = self._result[0] if isinstance(self._result, tuple) else self._result
        return first.shape

    @property
    def context(self) -> Context:
        """The context that the plan runs in."""
        return self._context

    @property
    def variant(self) -> str:
        """The name of its main kernel's variant."""
        return self._whole.variant

    @property
    def event(self) -> Event | None:
        """The event of the latest run, if that was given a queue."""
        return self._event

    @property
    def window(self) -> tuple[slice, ...]:
        """All of the result, or of the first of two."""
        return tuple(slice(0, size) for size in self._shape)

    @property
    def parallelisable(self) -> bool:
        """Whether it takes windows that are less than the whole."""
        return self._whole.parallelisable

    @property
    def border_size(self) -> BorderSize:
        """The border of `fill_border`, and 0 for operators that need no padding round arrays."""
        return BorderSize(*(self._call.arguments.get(side, 0) for side in BorderSize.SIDES))

    @property
    def config_id(self) -> str:
        """The operator, its variant, its arrays' types and shapes, and its whole-number options."""
        parts = [self._label, self.variant]
        for name, value in self._call.arguments.items():
            if isinstance(value, Described | np.ndarray):
                if value.ndim and name not in PLACES:
                    parts += [name, value.dtype.name, "x".join(map(str, value.shape))]
            elif isinstance(value, str | int | np.integer) and name != "variant":
                parts += [name, str(value)]
        return "_".join(parts)

    @property
    def launches(self) -> list[Launch]:
        """The kernels that a whole run enqueues, in order."""
        return self._whole.launches

    def global_size(self, window: Window = None) -> tuple[int]:
        """Count the work items that the main kernel is launched with.

        Parameters
        ----------
        window : tuple of slices, optional
            As for `run`.

        Returns
        -------
        tuple of one int
            The count. Launches have one dimension.

        Raises
        ------
        ValueError
            If the plan takes no such window.

        Examples
        --------
        >>> plan = clq.configure(clq.row_sums, np.ones((4096, 64), np.int8), variant="portable")
        >>> plan.global_size(np.s_[:8]) <= plan.global_size()
        True
        """
        bounds = bounds_of(window, self._shape, self._label)
        part = configured(self._call, self._context, self._hints, bounds) if bounds else self._whole
        return (part.main_sizes.global_size,)

    @property
    def max_work_group_size(self) -> int:
        """The largest `local_size` that the main kernel takes on this device."""
        sizes = self._whole.main_sizes
        return max(sizes.local_size, sizes.largest_local_size)

    @property
    def local_size(self) -> tuple[int]:
        """The main kernel's work-group size.

        Set it to a power of two, or to None for the default. Launches have one dimension, so a
        tuple stands for its product.
        """
        return (self._whole.main_sizes.local_size,)

    @local_size.setter
    def local_size(self, size: int | Sequence[int] | None) -> None:
        items = 0 if size is None else self._checked_local_size(size)
        self._set_hints(self._hints._replace(local_size=items))

    def _checked_local_size(self, size: int | Sequence[int]) -> int:
        what = f"{self._label}: local_size"
        sides = size if isinstance(size, tuple | list) else [size]
        items = math.prod(max(_arguments.whole_number(side, what), 0) for side in sides)
        _, current, largest = self._whole.main_sizes
        if not largest and items != current:
            raise ValueError(
                f"{what} cannot be {size}: the {self.variant} variant is written for groups of "
                f'{current}. Configure the plan with variant="portable" to choose another size'
            )
        if largest and (items > largest or items.bit_count() != 1):
            raise ValueError(f"{what} must be a power of two from 1 to {largest}, not {size}")
        return items if largest else 0

    @property
    def wbsm_hint(self) -> int:
        """Arm's workgroup batch size modifier, from -31 to 31; 0 leaves the driver's choice."""
        return self._hints.batch_modifier

    @wbsm_hint.setter
    def wbsm_hint(self, modifier: int) -> None:
        what = f"{self._label}: wbsm_hint"
        modifier = _arguments.whole_number(modifier, what)
        if abs(modifier) > _LARGEST_BATCH_MODIFIER:
            raise ValueError(f"{what} must be from -31 to 31, not {modifier}")
        device = self._context.device
        if modifier and "arm_batch_modifier" not in device.features:
            raise ValueError(
                f"{what} needs cl_arm_scheduling_controls, which {device.name} lacks. Leave it at 0"
            )
        self._set_hints(self._hints._replace(batch_modifier=modifier))

    def __repr__(self) -> str:
        operands = ", ".join(
            f"{name} {value.shape} {value.dtype}"
            for name, value in self._template.arguments.items()
            if isinstance(value, Described) and value.ndim
        )
        results = self._result if isinstance(self._result, tuple) else (self._result,)
        return (
            f"<clquant.Plan {self._label}({operands}) -> "
            f"{', '.join(f'{each.shape} {each.dtype}' for each in results)}, "
            f"{self.variant} on {self._context.device.name}>"
        )

    def _repr_html_(self) -> str:
        return _display.html_table(repr(self), Launch._fields, self.launches)


def configure(op: Callable[..., Any] | str, /, *args: Any, **kwargs: Any) -> Plan:
    """Check, compile and bind a call once, to run it many times.

    Parameters
    ----------
    op : operator, layer or str
        One of clquant's operators or its name, or a layer such as a `Linear`.
    *args, **kwargs
        The operator's arguments. Host arrays are copied now, and `Array` objects are read at each
        run. `out`, if it is given, is an `Array`.

    Returns
    -------
    Plan
        The call, ready to run.

    Raises
    ------
    TypeError, ValueError
        If the operator would raise them for these arguments, or `op` is no operator.

    Examples
    --------
    >>> a = clq.to_device(np.ones((2, 3), np.int8))
    >>> plan = clq.configure(clq.row_sums, a)
    >>> a[1] = 5
    >>> plan.run().numpy().tolist()
    [3, 15]
    """
    found = find_operator(op)
    given = inspect.signature(found.describe).bind(*args, **kwargs)
    return Plan(found.describe, given, found.named)
