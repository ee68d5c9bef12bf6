"""Calls that are configured once and run many times."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from clquant import _core
from clquant._base import _display, _dtypes
from clquant._runtime import _arguments
from clquant._runtime._array import Array, Described, Packed, Spec, copied
from clquant._runtime._border import BorderSize
from clquant._runtime._call import NO_CHOICE, Call, find_operator, one_or_all
from clquant._runtime._context import Context
from clquant._runtime._queues import Event, Queue
from clquant._runtime._windows import Bounds, Window, bounds_of

PLACES = ("out", "second_out")
_LARGEST_BATCH_MODIFIER = 31


class Launch(NamedTuple):
    """One kernel launch of a plan."""

    kernel: str
    options: str
    global_size: int
    local_size: int


class Hints(NamedTuple):
    """What is asked of the launches. Zeros leave it to the core."""

    local_size: int = 0
    batch_modifier: int = 0
    choice: _core.Choice = NO_CHOICE


def _takes_an_array(parameter: inspect.Parameter) -> bool:
    return any(kind in str(parameter.annotation) for kind in ("Input", "Array"))


def _without_data(value: Any) -> Any:
    if isinstance(value, Packed):
        return value  # packed weights have no Spec
    array = _arguments.operand(value)
    return Spec(array.shape, array.dtype if array.dtype.name in _dtypes.STORABLE else np.float64)


def kept_for_plan(value: Any, context: Context) -> Any:
    """Single values stay on the host, where they help to choose the kernel."""
    if not isinstance(value, np.ndarray):
        return value
    return value.copy() if value.size == 1 else copied(value, context)


class Plan:
    """A call that is checked, compiled and bound to its device arrays, from `configure`."""

    def __init__(self, describe: Callable[..., Call], given: inspect.BoundArguments) -> None:
        call = describe(*given.args, **given.kwargs)
        self._label = call.label or call.op
        self._refuse_host_result(call.arguments)
        self._context, _ = call.placement()
        call.check()
        kept = {name: kept_for_plan(value, self._context) for name, value in call.arguments.items()}
        self._call = replace(call, arguments=kept)
        variant, choice = call.tuned(self._context)
        kept["variant"], self._hints = variant, Hints(choice=choice)
        self._event: Event | None = None
        self._handle, kept["variant"], self._parallelisable, views, self._choices = (
            self._configured(self._call)
        )
        for place, view in zip(PLACES, views, strict=False):
            if kept.get(place) is None:
                kept[place] = Array(view, self._context)
        self._result = self._result_of(self._call)

        given.apply_defaults()
        parameters = given.signature.parameters
        self._describe = describe
        self._arrays = [
            name
            for name, value in given.arguments.items()
            if value is not None and _takes_an_array(parameters[name])
        ]
        self._template = {
            name: _without_data(value) if name in self._arrays else value
            for name, value in given.arguments.items()
            if name != "out"
        }

    def _refuse_host_result(self, arguments: dict[str, Any]) -> None:
        if isinstance(arguments.get("out"), np.ndarray):
            raise TypeError(
                f"{self._label}: a plan writes to a clq.Array, not a NumPy array. Use clq.to_device"
            )

    def _configured(
        self, call: Call, bounds: Bounds | None = None, hints: Hints | None = None
    ) -> _core.Configured:
        return _core.configure(self._context._handle, *call.lowered(), bounds, hints or self._hints)

    def _result_of(self, call: Call) -> Any:
        result = one_or_all([call.arguments[place] for place in PLACES if place in call.arguments])
        return call.present(result) if call.present else result

    def _with_arrays(self, arrays: dict[str, Any]) -> Call:
        """The operator describes the call anew, with a `Spec` for each array that stays."""
        bound = self._call.arguments
        names = self._arrays if self._call.in_place else [*self._arrays, "out"]
        for name, value in arrays.items():
            if name not in names or value is None:
                raise TypeError(
                    f"{self._label}: run takes arrays for {', '.join(names)}, but {name} "
                    + ("is None" if name in names else "is none of them")
                )
        inputs = {name: value for name, value in arrays.items() if name != "out"}
        before = self._describe(**self._template).arguments
        after = self._describe(**{**self._template, **inputs}).arguments
        if any(isinstance(value, Spec) for value in arrays.values()):
            raise TypeError(f"{self._label}: a Spec holds no data. Pass an array")
        changed = {
            name: value
            for name, value in after.items()
            if isinstance(before[name], Described) and not isinstance(value, Spec)
        }
        if "out" in arrays:
            changed["out"] = _arguments.writable(arrays["out"], f"{self._label}: out")
        self._refuse_host_result(changed)
        for name, value in changed.items():
            if _without_data(value)._view[1:] != _without_data(bound[name])._view[1:]:
                raise ValueError(
                    f"{self._label}: {name} was configured as {_without_data(bound[name])!r}, and "
                    f"cannot be replaced by {_without_data(value)!r}. Configure another plan"
                )
        return replace(self._call, arguments={**bound, **changed})

    def run(self, window: Window = None, *, queue: Queue | None = None, **arrays: Any) -> Any:
        """Enqueue the work, and return the whole result: an `Array`, or a pair of them.

        Only the part within `window`, a tuple of slices of the result, is written. Named arrays
        take the place of bound ones, or of the result as `out`, for this run alone.
        """
        if window is None and queue is None and not arrays:
            _core.run_configured(self._handle, self._label, None)
            self._event = None
            return self._result
        if not isinstance(queue, Queue | None):
            raise TypeError(f"{self._label}: queue must be a clq.Queue, not {queue!r:.60}")
        call = self._with_arrays(arrays) if arrays else self._call
        bounds = bounds_of(window, self._shape, self._label)
        handle = self._configured(call, bounds)[0] if arrays or bounds else self._handle
        event = _core.run_configured(handle, self._label, queue._handle if queue else None)
        self._event = Event(event, queue.profiling) if queue and event else None
        return self._result_of(call) if arrays else self._result

    @property
    def _shape(self) -> tuple[int, ...]:
        first: Described = self._result[0] if isinstance(self._result, tuple) else self._result
        return first.shape

    @property
    def context(self) -> Context:
        return self._context

    @property
    def variant(self) -> str:
        return str(self._call.arguments["variant"])

    @property
    def event(self) -> Event | None:
        """That of the latest run, if it was given a queue."""
        return self._event

    @property
    def window(self) -> tuple[slice, ...]:
        """All of the result, or of the first of two."""
        return tuple(slice(0, size) for size in self._shape)

    @property
    def parallelisable(self) -> bool:
        """Whether it takes windows that are less than the whole."""
        return self._parallelisable

    @property
    def border_size(self) -> BorderSize:
        """`fill_border`'s border. Other operators need no padding round their arrays: 0."""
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
        return [Launch(*launch[:4]) for launch in _core.launches(self._handle)]

    @staticmethod
    def _main_sizes(handle: _core.CallHandle) -> tuple[int, int, int]:
        """Global, local, and the largest local size if that can be chosen."""
        return next((launch[2:5] for launch in _core.launches(handle) if launch[5]), (0, 1, 0))

    def global_size(self, window: Window = None) -> tuple[int]:
        """The work items that the main kernel is launched with for this window."""
        bounds = bounds_of(window, self._shape, self._label)
        handle = self._configured(self._call, bounds)[0] if bounds else self._handle
        return (self._main_sizes(handle)[0],)

    @property
    def max_work_group_size(self) -> int:
        """The largest `local_size` that the main kernel takes on this device."""
        return max(self._main_sizes(self._handle)[1:])

    @property
    def local_size(self) -> tuple[int]:
        """The main kernel's work-group size. Set it to a power of two, or to None for the default.

        Launches have one dimension, so a tuple stands for its product.
        """
        return (self._main_sizes(self._handle)[1],)

    @local_size.setter
    def local_size(self, size: int | Sequence[int] | None) -> None:
        items = 0 if size is None else self._checked_local_size(size)
        self._set_hints(self._hints._replace(local_size=items))

    def _checked_local_size(self, size: int | Sequence[int]) -> int:
        what = f"{self._label}: local_size"
        sides = size if isinstance(size, tuple | list) else [size]
        items = math.prod(max(_arguments.whole_number(side, what), 0) for side in sides)
        _, current, largest = self._main_sizes(self._handle)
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

    def _set_hints(self, hints: Hints) -> None:
        self._handle = self._configured(self._call, hints=hints)[0]
        self._hints = hints

    def __repr__(self) -> str:
        operands = ", ".join(
            f"{name} {value.shape} {value.dtype}"
            for name, value in self._template.items()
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
    """Prepare a call once. Host arrays are copied now; `Array`s are read at each run.

    >>> a = clq.to_device(np.ones((2, 3), np.int8))
    >>> plan = clq.configure(clq.row_sums, a)
    >>> a[1] = 5
    >>> plan.run().numpy().tolist()
    [3, 15]
    """
    describe = find_operator(op).describe
    return Plan(describe, inspect.signature(describe).bind(*args, **kwargs))
