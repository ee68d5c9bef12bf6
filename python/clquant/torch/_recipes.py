"""What `quantize_model` is asked to make of each linear module, checked."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

import clquant as clq
from clquant._ops.calibrate import clippable_share
from clquant.torch._batches import blamed_on
from clquant.torch._floats import matrix_of
from clquant.torch._selection import options_of

LABEL = "quantize_model"


@dataclass
class Recipe:
    """What is asked of one module. Calibration fills in `options`, which are `clq.Linear`'s."""

    module: nn.Module
    options: dict[str, Any]
    alpha: float | None
    method: str | None
    percentile: float | None
    trainable: bool = False


def _recipe(module: nn.Module, given: Mapping[str, Any]) -> Recipe:
    known = [*list(inspect.signature(clq.Linear).parameters)[2:], "smoothing_alpha", "percentile"]
    known.append("trainable")
    if unknown := [name for name in given if name not in known]:
        raise TypeError(f"{unknown[0]!r} is no option. The options are {', '.join(known)}")
    options = dict(given)
    alpha, percentile = options.pop("smoothing_alpha", None), options.pop("percentile", None)
    method = options.get("input_scale") if isinstance(options.get("input_scale"), str) else None
    percentile, trainable = percentile if method == "percentile" else None, options.pop("trainable")
    return Recipe(module, options, alpha, method, percentile, bool(trainable))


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
    format = clq.reference.Linear(row, **options)._recipe.inputs
    if method == "mse" and format and format.element.kind != "integer":
        raise ValueError(
            f'input_scale="mse" is for integer inputs. With {format!r} use "minmax" or "percentile"'
        )


def recipes_of(
    chosen: Mapping[str, nn.Module], options: Mapping[str, Any], per_layer: Any
) -> dict[str, Recipe]:
    """Each module's recipe, under its first name."""
    asked = options_of(chosen, options, {} if per_layer is None else per_layer)
    recipes = {}
    for name, own in asked.items():
        with blamed_on(name, LABEL):
            recipe = recipes[name] = _recipe(chosen[name], own)
            if recipe.alpha is not None or recipe.method is not None:
                _check_values(recipe, matrix_of(recipe.module).shape[1])
    if not recipes:
        with blamed_on("", LABEL):
            _check_values(_recipe(nn.Identity(), options), np.size(options.get("smoothing", 1)))
    if any(own.get("percentile") is not None for own in asked.values()) and all(
        recipe.percentile is None for recipe in recipes.values()
    ):
        raise ValueError(f'{LABEL}: percentile has no effect without input_scale="percentile"')
    return recipes
