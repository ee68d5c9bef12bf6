"""Calibrates a model's linear modules and replaces them."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

import clquant as clq
from clquant._formats._keywords import input_format, input_name
from clquant._layers.linear._host_weight import scale_values
from clquant._ops.calibrate import clippable_share
from clquant.torch import _gpus, _replacing
from clquant.torch._batches import blamed_on, check_batches, check_model, shown, watch
from clquant.torch._floats import matrix_of, smoothed
from clquant.torch._module import QuantizedLinear
from clquant.torch._selection import options_of, select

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
    known = [*list(inspect.signature(clq.Linear).parameters)[2:], "smoothing_alpha", "percentile"]
    if unknown := [name for name in given if name not in known]:
        raise TypeError(f"{unknown[0]!r} is no option. The options are {', '.join(known)}")
    options = dict(given)
    alpha, percentile = options.pop("smoothing_alpha", None), options.pop("percentile", None)
    method = options.get("input_scale") if isinstance(options.get("input_scale"), str) else None
    return _Recipe(module, options, alpha, method, percentile if method == "percentile" else None)


def _check_values(recipe: _Recipe, inputs: int) -> None:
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
        values = smoothed(x, recipes[name].options.get("smoothing"))
        calibrators[name].update(_gpus.operand_of(values))

    modules = {name: recipe.module for name, recipe in recipes.items()}
    watch(model, modules, batches, update, _LABEL, "the calibration set")
    if unseen := [name for name, calibrator in calibrators.items() if not calibrator.count]:
        raise ValueError(
            f"{_LABEL}: the calibration set is empty for {unseen}, which no batch reached. Add "
            "batches that do, skip those layers, or give them other options with per_layer"
        )
    return calibrators


def _static_scale(recipe: _Recipe, calibrator: clq.Calibrator) -> Any:
    """A format other than int8 gets its own scale for the magnitude that the method covers."""
    inputs = input_format(_LABEL, recipe.options.get("inputs", "int8"), static=True)
    assert inputs is not None
    bits = inputs.element.bits if inputs.element.kind == "integer" else 8
    scale, _ = calibrator.choose_params(
        str(recipe.method), percentile=recipe.percentile, bits=bits, symmetric=True
    )
    if input_name(inputs, static=True):
        return scale
    parts = clq.encode(np.full(1, scale * (2 ** (bits - 1) - 1), np.float32), inputs)._parts
    if parts.global_scale is not None:
        return parts.global_scale
    return scale_values(parts.scales, inputs.scale_dtype).astype(np.float32)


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
                weight = _gpus.operand_of(matrix_of(recipe.module))
                factors = clq.smoothing_factors(channels[name].range, weight, alpha=recipe.alpha)
                recipe.options["smoothing"] = np.asarray(factors)
    if static := {name: each for name, each in recipes.items() if each.method}:
        tensors = _calibrated(
            model,
            static,
            shown(batches, "calibrating", progress),
            lambda recipe: clq.Calibrator(histogram=recipe.method != "minmax"),
        )
        for name, recipe in static.items():
            recipe.options["input_scale"] = _static_scale(recipe, tensors[name])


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
    """Make a model's `nn.Linear` and transformers' `Conv1D` modules run on `clq.Linear`.

    Parameters
    ----------
    model : torch.nn.Module
        The float model. Layers that are quantized already stay as they are.
    inplace : bool, default False
        Whether to change `model` and not a copy. If the call raises, no module has been replaced.
    skip : iterable of str, optional
        Names or glob patterns of modules to keep in float, with all that is in them.
    per_layer : mapping, optional
        From such patterns to options that override the common ones, in order.
    calibration : iterable, optional
        Batches that the float model is called with: a mapping as `model(**batch)`, a tuple or list
        as `model(*batch)`, and anything else as `model(batch)`.
    progress : bool, optional
        Whether to show progress bars. By default only a call with `calibration` does.
    **options
        Keywords of `clq.Linear`, such as `weights="mxfp4"` or `accumulator`, and two that are
        worked out from `calibration`. `smoothing_alpha=0.5` applies SmoothQuant.
        `input_scale="minmax"`, `"percentile"` (with `percentile=`) or, for integers, `"mse"` gives
        static scales.

    Returns
    -------
    torch.nn.Module
        The model, with a `QuantizedLinear` in the place of each such module. It saves and loads by
        `state_dict`, `torch.save` and transformers' `save_pretrained`.

    Raises
    ------
    TypeError
        If `model` is not a module, an option is unknown, or `calibration` is a single batch.
    ValueError
        If a pattern matches nothing, `clq.Linear` refuses an option or a weight, or a layer holds
        another library's codes. Also if `calibration` is missing, unused or misses a layer.

    Warns
    -----
    UserWarning
        If a linear module stays in float unasked, or over a tenth of the weights do. It names them
        and says why. Also if nothing is quantized, or the result can still call a float layer.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import quantize_model
    >>> model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.Linear(32, 8))
    >>> quantized = quantize_model(model, weights="int4", group_size=16, skip=["1"])
    >>> [type(each).__name__ for each in quantized]
    ['QuantizedLinear', 'Linear']
    >>> quantized(torch.ones(5, 64)).shape
    torch.Size([5, 8])
    """
    check_model(model, f"{_LABEL}: model")
    chosen, warning = select(model, [skip] if isinstance(skip, str) else list(skip))
    asked = options_of(chosen, options, {} if per_layer is None else per_layer)
    recipes = {}
    for name, own in asked.items():
        with blamed_on(name, _LABEL):
            recipe = recipes[name] = _recipe(chosen[name], own)
            if recipe.alpha is not None or recipe.method is not None:
                _check_values(recipe, matrix_of(recipe.module).shape[1])
    if not recipes:
        with blamed_on("", _LABEL):
            _check_values(_recipe(model, options), np.size(options.get("smoothing", 1)))
    if any(own.get("percentile") is not None for own in asked.values()) and all(
        recipe.percentile is None for recipe in recipes.values()
    ):
        raise ValueError(f'{_LABEL}: percentile has no effect without input_scale="percentile"')
    _check_calibration(recipes.values(), calibration)
    if warning:
        warnings.warn(warning, stacklevel=2)
    progress = calibration is not None if progress is None else progress
    if calibration is not None:
        _calibrate(model, recipes, calibration, progress)

    replacements = {}
    for name, recipe in shown(recipes.items(), "quantizing", progress):
        with blamed_on(name, _LABEL):
            replacements[recipe.module] = QuantizedLinear(recipe.module, name, recipe.options)
    for device in {each._like_weight.device for each in replacements.values()}:
        _gpus.free_idle_memory(device)
    if inplace and model not in replacements:
        _replacing.warn_of_float_references(model, replacements)
        return _replacing.in_place(model, replacements)
    result = _replacing.in_a_copy(model, replacements)
    _replacing.warn_of_float_references(result, replacements)
    return result
