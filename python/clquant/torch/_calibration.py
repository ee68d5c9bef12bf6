"""Fills in the options that come from examples of the inputs: smoothing and static scales."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import nn

import clquant as clq
from clquant._formats._keywords import input_format, input_name
from clquant._layers.linear._host_weight import scale_values
from clquant.torch import _gpus
from clquant.torch._batches import Watcher, blamed_on, check_batches, shown, watch
from clquant.torch._floats import matrix_of, smoothed
from clquant.torch._recipes import LABEL, Recipe
from clquant.torch._rotation import rotated

Run: TypeAlias = Callable[[Mapping[str, nn.Module], Watcher], None]
"""It shows a watcher what the batches give these modules."""


def check_calibration(recipes: Iterable[Recipe], calibration: Any) -> None:
    passes = {
        "method": any(each.weight_method != "nearest" for each in recipes),
        "smoothing_alpha": any(each.alpha is not None for each in recipes),
        "input_scale": any(each.method for each in recipes),
    }
    asked = [option for option, needed in passes.items() if needed]
    if calibration is None:
        if asked:
            raise ValueError(f"{LABEL}: {asked[0]} needs batches of inputs, as calibration=")
        return
    check_batches(calibration, f"{LABEL}: calibration")
    if not asked:
        raise ValueError(
            f"{LABEL}: no layer would use calibration. Set smoothing_alpha, or set input_scale to "
            '"minmax", "percentile" or "mse", or method to "gptq" or "awq"'
        )
    if len(asked) == 2 and not passes["method"] and isinstance(calibration, Iterator):
        raise TypeError(
            f"{LABEL}: smoothing_alpha and input_scale take a pass over calibration each, but a "
            f"{type(calibration).__name__} can be read only once. Pass a list or a DataLoader"
        )


def _calibrated(
    recipes: Mapping[str, Recipe], run: Run, start: Callable[[Recipe], clq.Calibrator]
) -> dict[str, clq.Calibrator]:
    """Each module's inputs, as its quantizer will see them."""
    calibrators = {name: start(recipe) for name, recipe in recipes.items()}

    def update(name: str, x: torch.Tensor, _: torch.Tensor) -> None:
        options = recipes[name].options
        values = smoothed(x, options.get("smoothing"))
        if calibrators[name]._axis is None:  # ranges by channel are for smoothing, which is first
            values = rotated(values, options.get("rotation"))
        calibrators[name].update(_gpus.operand_of(values))

    run({name: recipe.module for name, recipe in recipes.items()}, update)
    if unseen := [name for name, calibrator in calibrators.items() if not calibrator.count]:
        raise ValueError(
            f"{LABEL}: the calibration set is empty for {unseen}, which no batch reached. Add "
            "batches that do, skip those layers, or give them other options with per_layer"
        )
    return calibrators


def _static_scale(recipe: Recipe, calibrator: clq.Calibrator) -> Any:
    """A format other than int8 gets its own scale for the magnitude that the method covers."""
    inputs = input_format(LABEL, recipe.options.get("inputs", "int8"), static=True)
    assert inputs is not None
    bits = inputs.element.bits if inputs.element.kind == "integer" else 8
    scale, _ = calibrator.choose_params(
        str(recipe.method),
        percentile=recipe.percentile,
        dtype="int16" if bits > 8 else "int8",
        bits=bits,
        symmetric=True,
    )
    if bits > 8 or input_name(inputs, static=True):
        return scale
    parts = clq.encode(np.full(1, scale * (2 ** (bits - 1) - 1), np.float32), inputs)._parts
    if parts.global_scale is not None:
        return parts.global_scale
    return scale_values(parts.scales, inputs.scale_dtype).astype(np.float32)


def fill_static_scales(recipes: Mapping[str, Recipe], run: Run) -> None:
    if not recipes:
        return
    tensors = _calibrated(
        recipes, run, lambda recipe: clq.Calibrator(histogram=recipe.method != "minmax")
    )
    for name, recipe in recipes.items():
        recipe.options["input_scale"] = _static_scale(recipe, tensors[name])


def calibrate(
    model: nn.Module, recipes: Mapping[str, Recipe], batches: Iterable[Any], progress: bool
) -> None:
    def run(title: str, modules: Mapping[str, nn.Module], watcher: Watcher) -> None:
        watch(
            model, modules, shown(batches, title, progress), watcher, LABEL, "the calibration set"
        )

    if smooth := {name: each for name, each in recipes.items() if each.alpha is not None}:
        channels = _calibrated(smooth, partial(run, "smoothing"), lambda _: clq.Calibrator(axis=-1))
        for name, recipe in smooth.items():
            assert recipe.alpha is not None
            with blamed_on(name, LABEL):
                weight = _gpus.operand_of(matrix_of(recipe.module))
                factors = clq.smoothing_factors(channels[name].range, weight, alpha=recipe.alpha)
                recipe.options["smoothing"] = np.asarray(factors)
    static = {k: each for k, each in recipes.items() if each.method and not each.scales_inputs_late}
    fill_static_scales(static, partial(run, "calibrating"))
