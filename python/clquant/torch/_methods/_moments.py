"""What the methods know of a layer's inputs."""

from __future__ import annotations

from dataclasses import dataclass

import torch

from clquant.torch._floats import near

_PANELS = 4  # a symmetric product skips those below its diagonal
_LEAST_PANEL = 128


@dataclass(eq=False)
class Moments:
    hessian: torch.Tensor  # x.T @ x, so that a weight's error e costs e @ hessian @ e.T
    rows: int = 0  # of x


class Collector:
    """Layers that get the same input one after another, as q, k and v do, share its sums."""

    def __init__(self) -> None:
        self._sums: dict[tuple[str, ...], Moments] = {}
        self._rows = torch.empty(0)
        self._readers: list[str] = []

    def see(self, name: str, x: torch.Tensor, _: torch.Tensor) -> None:
        rows = near(x).to(torch.float32, copy=True)
        is_same = rows.device == self._rows.device and torch.equal(rows, self._rows)
        if not is_same or name in self._readers:
            self._add_rows()
            self._rows = rows
        self._readers.append(name)

    def _add_rows(self) -> None:
        readers, rows, self._readers = tuple(self._readers), self._rows, []
        if not readers:
            return
        width = rows.shape[1]
        if readers not in self._sums:
            self._sums[readers] = Moments(rows.new_zeros(width, width))
        self._sums[readers].rows += len(rows)
        hessian = self._sums[readers].hessian
        step = -(-width // (_PANELS * _LEAST_PANEL)) * _LEAST_PANEL
        for at in range(0, width, step):
            hessian[at : at + step, at:].addmm_(rows[:, at : at + step].T, rows[:, at:])

    def finished(self) -> dict[str, Moments]:
        """For each layer that was reached. Those whose inputs were all the same share an object."""
        self._add_rows()
        moments: dict[str, Moments] = {}
        for readers, sums in self._sums.items():
            sums.hessian.triu_().add_(sums.hessian.triu(1).T)
            for name in readers:
                former = moments.setdefault(name, sums)
                if former is not sums:
                    moments[name] = Moments(former.hessian + sums.hessian, former.rows + sums.rows)
        return moments
