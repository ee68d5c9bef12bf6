"""AWQ (Lin and others, 2023): columns that meet large inputs are enlarged before they are rounded,
and each group is clipped. Both searches measure the error of the layer's output, by the Hessian."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import torch

from clquant._layers.linear._host_weight import HostWeight
from clquant._layers.linear._recipe import Recipe
from clquant.torch._methods._grid import best_grid, group_size_of, in_groups, plain_errors
from clquant.torch._rotation import rotated

_STEPS = 20  # of the exponent, from 0 to 1


def _relative(squares: torch.Tensor, least: float) -> torch.Tensor:
    """The bound keeps the factors of a silent input and of a column of zeros finite."""
    return (squares / squares.max()).nan_to_num(1).clamp(min=least)


def _normalized(hessian: torch.Tensor) -> torch.Tensor:
    return hessian / hessian.diagonal().max().clamp(min=torch.finfo(hessian.dtype).tiny)


def best_factors(
    layers: Sequence[tuple[Recipe, torch.Tensor]], hessian: torch.Tensor
) -> torch.Tensor:
    """The smoothing for layers that share their input, each with its weight.

    It is a power of each input's size over its column's, both as root mean squares.
    """
    hessian = _normalized(hessian)
    columns = torch.stack([weight.square().mean(0) for _, weight in layers]).sum(0)
    ratios = (_relative(hessian.diagonal(), 1e-8) / _relative(columns, 1e-4)).sqrt()

    def factors(step: int) -> torch.Tensor:
        powers = ratios ** (step / _STEPS)
        return powers / (powers.max() * powers.min()).sqrt()

    @functools.cache
    def cost(step: int) -> float:
        total, by = 0.0, factors(step)
        for recipe, weight in layers:
            errors = plain_errors(recipe, rotated(weight * by, recipe.rotation))
            errors = rotated(errors, recipe.rotation, inverse=True) / by
            total += float((errors @ hessian).mul_(errors).sum())
        return total

    best = min(range(0, _STEPS + 1, 4), key=cost)
    for reach in (2, 1):
        best = min((best, max(best - reach, 0), min(best + reach, _STEPS)), key=cost)
    return factors(best)


def clipped(recipe: Recipe, weight: torch.Tensor, hessian: torch.Tensor) -> HostWeight:
    """A group answers for the error of its own share of the output."""
    size, hessian = group_size_of(recipe), _normalized(hessian)
    columns = in_groups(torch.arange(1, len(hessian) + 1, device=hessian.device), size) - 1
    exists = columns >= 0
    blocks = hessian[columns[:, :, None], columns[:, None]] * (exists[:, :, None] & exists[:, None])

    def cost(errors: torch.Tensor) -> torch.Tensor:
        by_group = errors.transpose(0, 1)
        return torch.bmm(by_group, blocks).mul_(by_group).sum(-1).T

    return best_grid(recipe, weight, cost).rounded(weight)
