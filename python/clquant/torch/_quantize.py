"""Calibrates a model's linear modules and replaces them."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

import clquant as clq
from clquant._ops.calibrate import clippable_share
from clquant.torch._batches import blamed_on, check_batches, check_model, shown, watch
from clquant.torch._module import QuantizedLinear, matrix_of, smoothed, to_numpy
from clquant.torch._selection import chosen_modules, options_of

_LABEL = "quantize_model"


@dataclass
class _Recipe:
    """What is asked of one module. Calibration fills in `options`, which are `clq.Linear`'s."""

    module: nn.Module
    options: dict[str, Any]
    alpha: float | None
    method: str | None
    percentile: float | None


def _recipe(module: nn.Module, given: Mapping[str, Any]) -> _Recipe:
    """Raises whatever can be known before the batches run, which may take long."""
    known = [*list(inspect.signature(clq.Linear).parameters)[2:], "smoothing_alpha", "percentile"]
    if unknown := [name for name in given if name not in known]:
        raise TypeError(f"{unknown[0]!r} is no option. The options are {', '.join(known)}")
    options = dict(given)
    alpha, percentile = options.pop("smoothing_alpha", None), options.pop("percentile", None)
    method = options.get("input_scale") if isinstance(options.get("input_scale"), str) else None
    recipe = _Recipe(module, options, alpha, method, percentile if method == "percentile" else None)
    if alpha is None and method is None:
        return recipe
    row = np.ones((1, matrix_of(module).shape[1]), np.float32)
    if alpha is not None:
        if options.get("smoothing") is not None:
            raise ValueError("smoothing_alpha makes the smoothing factors: give one or the other")
        clq.validate(clq.smoothing_factors, row, row, alpha=alpha)
    if method is not None:
        clippable_share(method, recipe.percentile, "input_scale, if it is no number,")
        options["input_scale"] = 1.0
    clq.reference.Linear(row, **options)
    return recipe


def _check_calibration(recipes: Iterable[_Recipe], calibration: Any) -> None:
    passes = {
        "smoothing_alpha": any(each.alpha is not None for each in recipes),
        "input_scale": any(each.method for each in recipes),
    }
    asked = [option for option, needed in passes.items() if needed]
    if calibration is None:
        if asked:
            raise ValueError(f"{_LABEL}: {asked[0]} needs batches of inputs, as calibration=")
        return
    check_batches(calibration, f"{_LABEL}: calibration")
    if not asked:
        raise ValueError(
            f"{_LABEL}: no layer would use calibration. Set smoothing_alpha, or set input_scale to "
            '"minmax", "percentile" or "mse"'
        )
    if len(asked) == 2 and isinstance(calibration, Iterator):
        raise TypeError(
            f"{_LABEL}: smoothing_alpha and input_scale take a pass over calibration each, but a "
            f"{type(calibration).__name__} can be read only once. Pass a list or a DataLoader"
        )


def _calibrated(
    model: nn.Module,
    recipes: Mapping[str, _Recipe],
    batches: Iterable[Any],
    start: Callable[[_Recipe], clq.Calibrator],
) -> dict[str, clq.Calibrator]:
    """Each module's inputs, as its quantizer will see them."""
    calibrators = {name: start(recipe) for name, recipe in recipes.items()}

    def update(name: str, x: torch.Tensor, _: torch.Tensor) -> None:
        calibrators[name].update(to_numpy(smoothed(x, recipes[name].options.get("smoothing"))))

    modules = {name: recipe.module for name, recipe in recipes.items()}
    watch(model, modules, batches, update, _LABEL, "the calibration set")
    if unseen := [name for name, calibrator in calibrators.items() if not calibrator.count]:
        raise ValueError(
            f"{_LABEL}: the calibration set is empty for {unseen}, which no batch reached. Add "
            "batches that do, skip those layers, or give them other options with per_layer"
        )
    return calibrators


def _calibrate(
    model: nn.Module, recipes: Mapping[str, _Recipe], batches: Iterable[Any], progress: bool
) -> None:
    if smooth := {name: each for name, each in recipes.items() if each.alpha is not None}:
        channels = _calibrated(
            model, smooth, shown(batches, "smoothing", progress), lambda _: clq.Calibrator(axis=-1)
        )
        for name, recipe in smooth.items():
            assert recipe.alpha is not None
            with blamed_on(name, _LABEL):
                recipe.options["smoothing"] = clq.smoothing_factors(
                    channels[name].range, to_numpy(matrix_of(recipe.module)), alpha=recipe.alpha
                )
    if static := {name: each for name, each in recipes.items() if each.method}:
        tensors = _calibrated(
            model,
            static,
            shown(batches, "calibrating", progress),
            lambda recipe: clq.Calibrator(histogram=recipe.method != "minmax"),
        )
        for name, recipe in static.items():
            recipe.options["input_scale"], _ = tensors[name].choose_params(
                str(recipe.method), percentile=recipe.percentile, symmetric=True
            )


def quantize_model(
    model: nn.Module,
    *,
    inplace: bool = False,
    skip: Iterable[str] = (),
    per_layer: Mapping[str, Mapping[str, Any]] | None = None,
    calibration: Iterable[Any] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> nn.Module:
    """A model whose `nn.Linear` and transformers' `Conv1D` modules run on `clq.Linear(**options)`.

    `model` is left as it is unless `inplace`. `skip` holds names or glob patterns of modules to
    keep in float, with all that is in them. A warning names any other that was kept, and why.
    `per_layer` maps such patterns to options that override the common ones, in order.

    Two options are worked out from `calibration`, batches that the float model is called with:
    `smoothing_alpha=0.5` applies SmoothQuant, and `input_scale="minmax"`, `"percentile"` (with
    `percentile=`) or `"mse"` gives static scales. By default only calibration shows `progress`.
    """
    check_model(model, f"{_LABEL}: model")
    chosen = chosen_modules(model, [skip] if isinstance(skip, str) else list(skip))
    asked = options_of(chosen, options, {} if per_layer is None else per_layer)
    recipes = {}
    for name, own in asked.items():
        with blamed_on(name, _LABEL):
            recipes[name] = _recipe(chosen[name], own)
    if any(own.get("percentile") is not None for own in asked.values()) and all(
        recipe.percentile is None for recipe in recipes.values()
    ):
        raise ValueError(f'{_LABEL}: percentile has no effect without input_scale="percentile"')
    _check_calibration(recipes.values(), calibration)
    progress = calibration is not None if progress is None else progress
    if calibration is not None:
        _calibrate(model, recipes, calibration, progress)

    replacements: dict[int, Any] = {}
    for name, recipe in shown(recipes.items(), "quantizing", progress):
        with blamed_on(name, _LABEL):
            replacements[id(recipe.module)] = QuantizedLinear(recipe.module, name, recipe.options)
    if not inplace or id(model) in replacements:
        # As deepcopy's memo, they take the modules' places without the float weights being copied.
        return copy.deepcopy(model, replacements)
    for name, module in chosen.items():
        parent, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(parent), attribute, replacements[id(module)])
    return model
