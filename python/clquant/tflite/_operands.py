"""Steps whose operands may each be a constant or a computed tensor."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clquant._models._graph import Tensor
from clquant._models._steps import Step, aligned


def step_on(
    tensors: Sequence[Tensor],
    run: Callable[..., Any],
    fold: Callable[..., Any] | None = None,
    *,
    aligns: bool = False,
    exact: bool = True,
) -> Step:
    """`run` and `fold` get a value for each tensor. A constant comes as a NumPy array whose batch
    axis has size 1, so that a call can check it on the host. If it `aligns` them, all have as
    many axes as the longest, and broadcast as the tensors do."""
    places = [at for at, each in enumerate(tensors) if each._known is None] or [0]
    rank = max(len(each.shape) for each in tensors)

    def with_constants(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*computed: Any) -> Any:
            values: list[Any] = [
                None if each._known is None else each._known[None] for each in tensors
            ]
            for place, value in zip(places, computed, strict=True):
                values[place] = value
            if aligns:
                values = [aligned(x, rank + 1) for x in values]
            return function(*values)

        return call

    reads = [tensors[place] for place in places]
    return Step(reads, with_constants(run), fold=fold and with_constants(fold), exact=exact)
