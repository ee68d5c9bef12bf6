"""Further queues of a context, and the events of runs on them."""

from __future__ import annotations

from typing import NamedTuple

from clquant import _core
from clquant._runtime._context import Context, current_context


class _Times(NamedTuple):
    queued: int
    submitted: int
    started: int
    ended: int


class Queue:
    """One more in-order queue on a context's device, for `Plan.run`.

    Runs on different queues may overlap, unless one writes an array that the other uses: then the
    later one waits, as does any other call.

    Parameters
    ----------
    context : Context, optional
        The context of the plans that it will run; by default the current one.
    profiling : bool, default False
        Whether each run's `Event` has its times.

    Raises
    ------
    TypeError
        If `context` is not a `Context`.
    DeviceError
        If the driver cannot make a queue, or the context is lost.

    Examples
    --------
    >>> queue = clq.Queue(profiling=True)
    >>> plan = clq.configure(clq.row_sums, np.ones((2, 3), np.int8))
    >>> plan.run(queue=queue).numpy().tolist()
    [3, 3]
    >>> plan.event.ended >= plan.event.started
    True
    """

    def __init__(self, context: Context | None = None, *, profiling: bool = False) -> None:
        if not isinstance(context, Context | None):
            raise TypeError(f"Queue: context must be a clq.Context, not {context!r:.60}")
        self._context = context or current_context()
        self._profiling = bool(profiling)
        self._handle = _core.create_queue(self._context._handle, self._profiling)

    @property
    def context(self) -> Context:
        """The context that it belongs to."""
        return self._context

    @property
    def profiling(self) -> bool:
        """Whether its runs are timed."""
        return self._profiling

    def finish(self) -> None:
        """Wait for this queue's work.

        Raises
        ------
        DeviceError
            If a run on it failed, or its context is lost.

        Examples
        --------
        >>> queue, plan = clq.Queue(), clq.configure(clq.row_sums, np.ones((2, 3), np.int8))
        >>> sums = plan.run(queue=queue)
        >>> queue.finish()
        >>> plan.event.done
        True
        """
        _core.finish_queue(self._handle)

    def __repr__(self) -> str:
        kind = "profiling " if self._profiling else ""
        return f"<{kind}clquant.Queue on {self._context.device.name}>"


class Event:
    """One run on a `Queue`, from `Plan.event`.

    Its times are nanoseconds on the device's clock, and reading one waits for the run. They are 0
    for a run that had nothing to do. Reading one raises `ValueError` unless the queue was made with
    ``profiling=True``.

    Examples
    --------
    >>> plan = clq.configure(clq.row_sums, np.ones((2, 3), np.int8))
    >>> sums = plan.run(queue=clq.Queue(profiling=True))
    >>> plan.event.wait()
    >>> plan.event.done, plan.event.seconds >= 0
    (True, True)
    """

    def __init__(self, handle: _core.EventHandle, profiling: bool) -> None:
        self._handle = handle
        self._profiling = profiling

    @property
    def done(self) -> bool:
        """Whether the run is over. Asking does not wait."""
        return _core.poll_event(self._handle)

    def wait(self) -> None:
        """Wait until the run is over.

        Raises
        ------
        DeviceError
            If the driver reports a fault, or the context is lost.
        """
        _core.wait_for_event(self._handle, False)

    def _times(self) -> _Times:
        if not self._profiling:
            raise ValueError("Event: this run was not timed. Run it on clq.Queue(profiling=True)")
        return _Times(*_core.wait_for_event(self._handle, True))

    @property
    def queued(self) -> int:
        """When the run's first command was put in the queue."""
        return self._times().queued

    @property
    def submitted(self) -> int:
        """When the driver sent that command to the device."""
        return self._times().submitted

    @property
    def started(self) -> int:
        """When that command started."""
        return self._times().started

    @property
    def ended(self) -> int:
        """When the run's last command ended."""
        return self._times().ended

    @property
    def seconds(self) -> float:
        """From the start of the run's first kernel or copy to the end of its last."""
        return (self.ended - self.started) / 1e9
