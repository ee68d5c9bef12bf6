"""GPTQ (Frantar and others, 2022): each column makes up for the errors of those rounded before it.

Write the Hessian as `R @ R.T`, with R upper triangular. An error e then costs `|e @ R|**2`, whose
term j depends only on the columns up to j. So column j is rounded to the level that brings its own
term nearest to 0. That gives GPTQ's codes with one Cholesky factorization and no inverse.

Columns go in order of their inputs' size. The scales are chosen before that, for groups of
neighbours, so the layer needs no permutation.
"""

from __future__ import annotations

import torch

from clquant._layers.linear._host_weight import HostWeight
from clquant._layers.linear._recipe import Recipe
from clquant.torch._methods._grid import Grid, best_grid, group_size_of, in_groups

_COLUMNS = 128  # that take the errors of all earlier ones in one product
_MOST_DAMPING = 1e7  # more than any finite Hessian needs


def usual_damping(width: int, rows: int) -> float:
    """The fewer rows a Hessian comes from, the more of its correlations are noise."""
    return min(max(width / rows, 0.01), 1.0)


def _factor(hessian: torch.Tensor, order: torch.Tensor, damping: float) -> torch.Tensor:
    """R. Rounding may have left the Hessian indefinite, which more damping cures."""
    backwards = order.flip(0)
    matrix = hessian[backwards[:, None], backwards]
    matrix /= matrix.diagonal().mean().clamp(min=torch.finfo(matrix.dtype).tiny)
    while damping < _MOST_DAMPING:
        matrix.diagonal().add_(damping)
        lower, failure = torch.linalg.cholesky_ex(matrix)
        if not failure:
            return torch.flip(lower, (0, 1))
        damping *= 10
    raise ValueError("the calibration inputs are beyond float32 once they are smoothed and rotated")


def _levels(
    columns: torch.Tensor, groups: torch.Tensor, grid: Grid, feedback: torch.Tensor
) -> torch.Tensor:
    """`columns` are `[in, out]`, and become the errors. Row j of `feedback` weighs those for j."""
    levels = torch.empty_like(columns)
    for start in range(0, len(columns), _COLUMNS):
        own = slice(start, start + _COLUMNS)
        factors, divisors, shifts = (
            each.T[groups[own]].contiguous() for each in (grid.factors, grid.divisors, grid.shifts)
        )
        errors, within = columns[own].sub_(shifts), feedback[own, own]
        targets = torch.addmm(errors, feedback[own, :start], columns[:start])
        by_column = zip(targets, errors, levels[own], factors, divisors, strict=True)
        for j, (target, error, level, factor, divisor) in enumerate(by_column):
            if j:
                target.addmv_(errors[:j].T, within[j, :j])
            level.copy_(grid.nearest(target.div_(divisor)))
            error.addcmul_(level, factor, value=-1)
    return levels


def solved(
    recipe: Recipe, weight: torch.Tensor, hessian: torch.Tensor, damping: float
) -> HostWeight:
    order = hessian.diagonal().argsort(descending=True, stable=True)
    places, size = order.argsort(), group_size_of(recipe)
    factor = _factor(hessian, order, damping)
    pivots = factor.diagonal().clone()
    # What a column's error costs once the later ones have made up for it.
    importance = in_groups(pivots.square()[places], size)
    grid = best_grid(recipe, weight, lambda errors: errors.square_().mul_(importance).sum(-1))
    feedback = factor.div_(pivots).T.contiguous()
    levels = _levels(weight.T[order].contiguous(), order // size, grid, feedback)
    return grid.weight_at(levels[places].T)
