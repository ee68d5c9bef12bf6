"""The values that a format lets each weight take, and the search for the scales that suit best.

Scales always come from `encode`, so they follow the format's own rule. The search only changes the
range that it shows to that rule.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import clquant as clq
from clquant._layers.linear._host_weight import HostWeight, weight_of
from clquant._layers.linear._recipe import Recipe
from clquant.torch import _gpus

# Of a block's range. A float's values thin out towards the top, so it may also gain by more room.
_CLIPPED = (0.96, 0.92, 0.88, 0.84, 0.8, 0.75, 0.7, 0.65, 0.6, 0.5, 0.4, 0.3)
_WIDENED = (1.1, 1.25, 1.5)
_FEW = 0.03  # of the blocks. Once no more than that gain, clipping harder is not tried

Cost = Callable[[torch.Tensor], torch.Tensor]
"""From errors `[out, groups, size]` to their costs `[out, groups]`."""


def group_size_of(recipe: Recipe) -> int:
    return min(recipe.weights.group_size or recipe.shape[1], recipe.shape[1])


def in_groups(rows: torch.Tensor, size: int) -> torch.Tensor:
    """`[..., groups, size]`. Zeros fill the last group."""
    spare = -rows.shape[-1] % size
    return torch.unflatten(nn.functional.pad(rows, (0, spare)) if spare else rows, -1, (-1, size))


def _extremes(groups: torch.Tensor) -> torch.Tensor:
    """`[out, groups, 2]`. A scale depends on nothing else, and every rule's range covers 0."""
    return torch.stack((groups.amin(-1), groups.amax(-1)), -1)


class Grid:
    """A weight stands for `level * factor + shift`, where a level is a code or a code's value."""

    def __init__(self, recipe: Recipe, extremes: torch.Tensor, global_scale: Any = None) -> None:
        format, element = recipe.weights, recipe.weights.element
        pairs = format if format.group_size is None else clq.Format(format, group_size=2)
        rows = _gpus.operand_of(extremes.flatten(1))
        parts = weight_of(recipe, clq.encode(rows, pairs, global_scale=global_scale)._parts)
        self._parts, self._element, self._size = parts, element, group_size_of(recipe)
        self.global_scale = parts.global_scale

        def by_output(values: NDArray[Any]) -> torch.Tensor:
            blocks = torch.from_numpy(np.array(values, np.float32)).to(extremes.device)
            return blocks.repeat_interleave(format.group_rows, 0)[: len(extremes)]

        self.factors = by_output(parts.scales)
        if parts.global_scale is not None:
            scale = float(parts.global_scale)
            self.factors *= 1 / scale if format.match == "compressed-tensors" else scale
        if element.kind == "integer":
            self.factors *= 2.0**-element.mantissa_bits
        else:
            values = element.values()[: element.high + 1]
            levels, codes = np.unique(values, return_index=True)
            self._codes = codes[np.isfinite(levels)].astype(element.stored)
            self._levels = torch.from_numpy(levels[np.isfinite(levels)]).to(extremes.device)
            self._midpoints = (self._levels[:-1] + self._levels[1:]) / 2
        self.divisors = self.factors.masked_fill(self.factors == 0, 1)
        self.shifts = -by_output(parts.zero_points) * self.factors
        if parts.offsets is not None:
            self.shifts += by_output(parts.offsets)

    def nearest(self, steps: torch.Tensor) -> torch.Tensor:
        """The levels. It may write them in the place of `steps`."""
        if self._element.kind == "integer":
            return steps.round_().clamp_(self._element.low, self._element.high)
        return self._levels[torch.bucketize(steps, self._midpoints)]

    def _levels_of(self, groups: torch.Tensor) -> torch.Tensor:
        return self.nearest((groups - self.shifts[..., None]).div_(self.divisors[..., None]))

    def errors(self, groups: torch.Tensor) -> torch.Tensor:
        """Of rounding to nearest."""
        values = self._levels_of(groups).mul_(self.factors[..., None])
        return values.add_(self.shifts[..., None]).sub_(groups)

    def rounded(self, weight: torch.Tensor) -> HostWeight:
        levels = self._levels_of(in_groups(weight, self._size))
        return self.weight_at(levels.flatten(1)[:, : weight.shape[1]])

    def weight_at(self, levels: torch.Tensor) -> HostWeight:
        if self._element.kind == "integer":
            codes = levels.to(getattr(torch, self._element.stored)).contiguous().numpy(force=True)
        else:
            places = torch.bucketize(levels.contiguous(), self._levels).to(torch.uint8)
            codes = self._codes[places.numpy(force=True)]
        return self._parts._replace(codes=codes)


def plain_errors(recipe: Recipe, weight: torch.Tensor) -> torch.Tensor:
    """Of rounding to nearest, with no clipping."""
    groups = in_groups(weight, group_size_of(recipe))
    return Grid(recipe, _extremes(groups)).errors(groups).flatten(1)[:, : weight.shape[1]]


def _by_block(costs: torch.Tensor, format: clq.Format) -> torch.Tensor:
    """Outputs that share a scale get their total."""
    rows = len(costs) if format.per_tensor else format.group_rows
    if rows == 1:
        return costs
    return in_groups(costs.T, rows).sum(-1).T.repeat_interleave(rows, 0)[: len(costs)]


def best_grid(recipe: Recipe, weight: torch.Tensor, cost: Cost) -> Grid:
    """Each block gets the share of its range at which rounding to nearest costs least."""
    groups = in_groups(weight, group_size_of(recipe))
    extremes = _extremes(groups)
    plain = Grid(recipe, extremes)
    least = _by_block(cost(plain.errors(groups)), recipe.weights)
    best = torch.ones_like(least)
    for shares in (_CLIPPED, _WIDENED if recipe.weights.element.kind == "float" else ()):
        for share in shares:
            grid = Grid(recipe, extremes * share, plain.global_scale)
            costs = _by_block(cost(grid.errors(groups)), recipe.weights)
            best.masked_fill_(costs < least, share)
            least = torch.minimum(least, costs)
            if shares is _CLIPPED and (costs == least).float().mean() < _FEW:
                break
    return Grid(recipe, extremes * best[..., None], plain.global_scale)
