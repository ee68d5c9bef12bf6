"""A call that the core has planned, and bound to its arrays."""

from __future__ import annotations

from typing import NamedTuple

from clquant import _core
from clquant._runtime._call import NO_CHOICE, Call
from clquant._runtime._context import Context
from clquant._runtime._windows import Bounds


class Launch(NamedTuple):
    """One kernel launch of a plan.

    Attributes
    ----------
    kernel : str
        The kernel's file.
    options : str
        The options that it was built with.
    global_size, local_size : int
        The work items of the whole launch, and of one work-group.

    Examples
    --------
    >>> plan = clq.configure(clq.row_sums, np.ones((2, 3), np.int8), variant="portable")
    >>> plan.launches[0].kernel
    'reduce/portable.cl'
    """

    kernel: str
    options: str
    global_size: int
    local_size: int


class Hints(NamedTuple):
    """What is asked of the launches. Zeros leave it to the core."""

    local_size: int = 0
    batch_modifier: int = 0
    choice: _core.Choice = NO_CHOICE


class MainSizes(NamedTuple):
    """The work items of the main launch."""

    global_size: int = 0
    local_size: int = 1
    largest_local_size: int = 0
    """0 if the kernel is written for one size."""


class Configured(NamedTuple):
    handle: _core.CallHandle
    variant: str
    parallelisable: bool
    results: list[_core.View]
    choices: list[_core.Choice]

    @property
    def launches(self) -> list[Launch]:
        return [Launch(*launch[:4]) for launch in _core.launches(self.handle)]

    @property
    def main_sizes(self) -> MainSizes:
        launches = _core.launches(self.handle)
        return next((MainSizes(*each[2:5]) for each in launches if each[5]), MainSizes())


def configured(
    call: Call, context: Context, hints: Hints, bounds: Bounds | None = None
) -> Configured:
    return Configured(*_core.configure(context._handle, *call.lowered(), bounds, hints))
