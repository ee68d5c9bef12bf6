"""Further queues of a context, and the events of runs on them."""

from __future__ import annotations

from clquant import _core
from clquant._runtime._context import Context, current_context


class Queue:
    """One more in-order queue on a context's device, for `Plan.run`.

    Runs on different queues may overlap, unless one writes an array that the other uses: then the
    later one waits, as does any other call. With `profiling`, each run's `Event` has its times.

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
        return self._context

    @property
    def profiling(self) -> bool:
        return self._profiling

    def finish(self) -> None:
        """Wait for this queue's work."""
        _core.finish_queue(self._handle)

    def __repr__(self) -> str:
        kind = "profiling " if self._profiling else ""
        return f"<{kind}clquant.Queue on {self._context.device.name}>"


class Event:
    """One run on a `Queue`, from `Plan.event`.

    Its times are nanoseconds on the device's clock, and reading one waits for the run. They are 0
    for a run that had nothing to do.
    """

    def __init__(self, handle: _core.EventHandle, profiling: bool) -> None:
        self._handle = handle
        self._profiling = profiling

    @property
    def done(self) -> bool:
        return _core.poll_event(self._handle)

    def wait(self) -> None:
        _core.wait_for_event(self._handle, False)

    def _times(self) -> tuple[int, int, int, int]:
        if not self._profiling:
            raise ValueError("Event: this run was not timed. Run it on clq.Queue(profiling=True)")
        return _core.wait_for_event(self._handle, True)

    @property
    def queued(self) -> int:
        return self._times()[0]

    @property
    def submitted(self) -> int:
        return self._times()[1]

    @property
    def started(self) -> int:
        return self._times()[2]

    @property
    def ended(self) -> int:
        return self._times()[3]

    @property
    def seconds(self) -> float:
        """From the start of the run's first kernel or copy to the end of its last."""
        return (self.ended - self.started) / 1e9
