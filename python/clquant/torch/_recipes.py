"""What `quantize_model` is asked to make of each linear module, checked."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

import clquant as clq
from clquant._ops.calibrate import clippable_share
from clquant.torch._batches import blamed_on
from clquant.torch._floats import matrix_of

LABEL = "quantize_model"
_FOR_METHOD = {"damping": "gptq", "fold_scales": "awq"}


@dataclass
class Recipe:
    """What is asked of one module. Calibration fills in `options`, which are `clq.Linear`'s."""

    module: nn.Module
    options: dict[str, Any]
    alpha: float | None
    method: str | None
    percentile: float | None
    trainable: bool = False
    weight_method: str = "nearest"
    damping: float | None = None
    folds_scales: bool = False

    @property
    def scales_inputs_late(self) -> bool:
        """Whether its static scale must wait for the smoothing that AWQ finds."""
        return self.method is not None and self.weight_method == "awq"


def _weight_method(options: dict[str, Any]) -> tuple[str, float | None, bool]:
    """It takes them out of `options`."""
    method, damping, folds = (options.pop(name, None) for name in ("method", *_FOR_METHOD))
    if method not in (None, "nearest", "gptq", "awq"):
        raise ValueError(f'method must be "nearest", "gptq" or "awq", not {method!r:.60}')
    if damping is not None and not (isinstance(damping, numbers.Real) and 0 < float(damping) < 1e6):
        raise ValueError(f"damping must be a positive number, such as 0.01, not {damping!r:.60}")
    return method or "nearest", float(damping) if damping else None, bool(folds) and method == "awq"


def _recipe(module: nn.Module, given: Mapping[str, Any]) -> Recipe:
    known = [*list(inspect.signature(clq.Linear).parameters)[2:], "smoothing_alpha", "percentile"]
    known += ["trainable", "method", *_FOR_METHOD]
    if unknown := [name for name in given if name not in known]:
        raise TypeError(f"{unknown[0]!r} is no option. The options are {', '.join(known)}")
    options = dict(given)
    alpha, percentile = options.pop("smoothing_alpha", None), options.pop("percentile", None)
    method = options.get("input_scale") if isinstance(options.get("input_scale"), str) else None
    percentile, trainable = percentile if method == "percentile" else None, options.pop("trainable")
    return Recipe(
        module, options, alpha, method, percentile, bool(trainable), *_weight_method(options)
    )


def _check_weight_method(recipe: Recipe, weights: clq.Format) -> None:
    if recipe.weight_method == "nearest":
        return
    what = f'method="{recipe.weight_method}"'
    if recipe.trainable:
        raise ValueError(
            f"a trainable layer rounds its weight to nearest, so it cannot have {what}"
        )
    if weights.rounding != "half_even":
        raise ValueError(f"{what} chooses the codes itself, so leave rounding out of {weights!r}")
    is_smoothed = recipe.alpha is not None or recipe.options.get("smoothing") is not None
    if recipe.weight_method == "awq" and is_smoothed:
        raise ValueError(f"{what} makes the smoothing factors: leave out smoothing and its alpha")


def _check_values(recipe: Recipe, inputs: int) -> None:
    """Raises whatever can be known before the batches run, which may take long."""
    options, alpha, method = recipe.options, recipe.alpha, recipe.method
    row = np.ones((1, inputs), np.float32)
    if alpha is not None:
        if options.get("smoothing") is not None:
            raise ValueError("smoothing_alpha makes the smoothing factors: give one or the other")
        clq.validate(clq.smoothing_factors, row, row, alpha=alpha)
    if method is not None:
        clippable_share(method, recipe.percentile, "input_scale, if it is no number,")
        options["input_scale"] = 1.0
    layer = clq.reference.Linear(row, **options)._recipe
    _check_weight_method(recipe, layer.weights)
    format = layer.inputs
    if method == "mse" and format and format.element.kind != "integer":
        raise ValueError(
            f'input_scale="mse" is for integer inputs. With {format!r} use "minmax" or "percentile"'
        )


def recipes_of(
    chosen: Mapping[str, nn.Module],
    asked: Mapping[str, Mapping[str, Any]],
    options: Mapping[str, Any],
) -> dict[str, Recipe]:
    """`options` are the common ones, which are checked even if no module has them."""
    recipes = {}
    for name, own in asked.items():
        with blamed_on(name, LABEL):
            recipe = recipes[name] = _recipe(chosen[name], own)
            if recipe.alpha is not None or recipe.method or recipe.weight_method != "nearest":
                _check_values(recipe, matrix_of(recipe.module).shape[1])
    if not recipes:
        with blamed_on("", LABEL):
            _check_values(_recipe(nn.Identity(), options), np.size(options.get("smoothing", 1)))
    if any(own.get("percentile") is not None for own in asked.values()) and all(
        recipe.percentile is None for recipe in recipes.values()
    ):
        raise ValueError(f'{LABEL}: percentile has no effect without input_scale="percentile"')
    for option, method in _FOR_METHOD.items():
        is_given = any(own.get(option) for own in asked.values())
        if is_given and all(recipe.weight_method != method for recipe in recipes.values()):
            raise ValueError(f'{LABEL}: {option} has no effect without method="{method}"')
    return recipes
