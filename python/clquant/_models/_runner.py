"""Where a model runs, and the graphs that it keeps for its recent calls."""

from __future__ import annotations

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from clquant import _core
from clquant._base._host import host_array
from clquant._graph import Executable, Recording, context_for_host_arrays
from clquant._models._batches import Batch, InParts, checked, is_as_graphs_take, separated
from clquant._models._graph import Tensor
from clquant._models._programs import Programs
from clquant._runtime._array import Array
from clquant._runtime._context import Context, current_context

Arrays: TypeAlias = Sequence[np.ndarray | Array]
Run: TypeAlias = Executable | InParts
Key: TypeAlias = tuple[
    Any, ...
]  # what is traced, then each array's shape, type and context, then the parameters

_PART_BYTES = 512 << 20  # a larger part is no faster, and each kept graph holds its arena
# Building a graph costs many runs of a small model, so more are kept while the arenas are small.
_KEPT_GRAPHS, _KEPT_LARGE_GRAPHS, _KEPT_BYTES = 32, 4, 256 << 20


def as_arrays(inputs: Sequence[Any]) -> Arrays:
    return [
        x if type(x) is np.ndarray or isinstance(x, Array) else host_array(x, "model: an input")
        for x in inputs
    ]


def _part(size: int, most: int) -> int:
    """The size of the fewest equal parts that cover a batch."""
    return size if size <= most else -(-size // -(-size // most))


class Runner:
    def __init__(self, programs: Programs) -> None:
        self.programs = programs
        self.context: Context | None = None  # if none is set, that of its first run
        self.kept: OrderedDict[Key, Run] = OrderedDict()
        self._building = threading.RLock()
        inputs = enumerate(programs.graph.inputs)
        self._parameters = [place for place, each in inputs if each._is_parameter]

    def run(self, inputs: Sequence[Any], traced: tuple[int, ...] | None = None) -> list[Any]:
        """The model's outputs, or the tensors with these indexes from the unfused graph."""
        arrays = as_arrays(inputs)
        key: Key = (traced,)
        for x in arrays:
            key += (x.shape, x.dtype, None if isinstance(x, np.ndarray) else x._context._handle)
        for place in self._parameters:
            key += tuple(np.asarray(x).tobytes() for x in arrays[place : place + 1])
        try:
            self.kept.move_to_end(key)
            return self.kept[key](arrays)
        except KeyError:
            pass
        except MemoryError:
            self.kept.clear()
        except _core.DeviceError:
            self.kept.pop(key, None)  # if its context is lost, the next call can open another
            raise
        with self._building:
            run = self.kept.get(key)
            return run(arrays) if run else self._first_run(key, arrays, traced)

    def _first_run(self, key: Key, arrays: Arrays, traced: tuple[int, ...] | None) -> list[Any]:
        batch = checked(self.programs, arrays)
        if traced is None:
            batch = separated(self.programs, batch)
        graph = batch.program.graph
        wanted = graph.outputs if traced is None else [graph.tensors[at] for at in traced]
        limits = _core.device_limits(self.home(batch).device._index)
        room = min(_PART_BYTES, limits["memory"] // 4)
        part = _part(batch.size, max(room // max(batch.program.live_bytes(wanted), 1), 1))
        while True:
            try:
                return self._build_and_run(key, batch, arrays, wanted, part)
            except MemoryError:
                if part <= 1 and not self.kept:
                    raise
            part = part if self.kept else _part(batch.size, part // 2)
            self.kept.clear()

    def home(self, batch: Batch) -> Context:
        self.context = self.context or batch.context or current_context()
        if batch.context and batch.context._tuning_key != self.context._tuning_key:
            raise ValueError(
                "model: an input is in another context, whose device is not the model's, "
                f"{self.context.device.name}. Load the model in that context"
            )
        return self.context

    def _build_and_run(
        self, key: Key, batch: Batch, arrays: Arrays, wanted: Sequence[Tensor], part: int
    ) -> list[Any]:
        graph = self._placed(batch.program.record(part, wanted), batch, fuse=key[0] is None)
        is_direct = all(map(is_as_graphs_take, batch.program.graph.inputs, arrays))
        is_direct &= all(each._narrow is None for each in wanted)
        run: Run = (
            graph if is_direct and part == batch.size else InParts(batch, wanted, graph, part)
        )
        results = run(arrays)
        self._keep(key, run)
        return results

    def _graphs(self) -> list[Executable]:
        runs = list(self.kept.values())  # at once, since other threads reorder them
        return [each.graph if isinstance(each, InParts) else each for each in runs]

    def _keep(self, key: Key, run: Run) -> None:
        self.kept[key] = run
        while len(self.kept) > _KEPT_GRAPHS or (
            len(self.kept) > _KEPT_LARGE_GRAPHS
            and sum(each.nbytes for each in self._graphs()) > _KEPT_BYTES
        ):
            self.kept.popitem(last=False)

    def _placed(self, recording: Recording, batch: Batch, fuse: bool) -> Executable:
        """Arrays stay in their context. Host arrays go where launches cost least, if that works."""
        context = batch.context or self.home(batch)
        fastest = batch.context or context_for_host_arrays(context)
        siblings = self._graphs()
        if fastest is not context:
            with contextlib.suppress(_core.DeviceError):
                return Executable(recording, fastest, fuse=fuse, siblings=siblings)
        return Executable(recording, context, fuse=fuse, siblings=siblings)
