"""Calibrates a model's linear modules and replaces them."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from torch import nn

from clquant.torch import _gpus, _opening, _replacing
from clquant.torch._batches import blamed_on, check_model, shown
from clquant.torch._calibration import calibrate, check_calibration
from clquant.torch._floats import weight_of
from clquant.torch._methods import quantized_by_blocks
from clquant.torch._module import QuantizedLinear
from clquant.torch._recipes import LABEL, Recipe, recipes_of
from clquant.torch._selection import options_of, select
from clquant.torch._trainable import TrainableLinear


def _quantized(
    model: nn.Module, recipes: Mapping[str, Recipe], calibration: Any, progress: bool
) -> _replacing.Replacements:
    """The module that is to replace each recipe's. The model stays as it is."""
    solved = {name: each for name, each in recipes.items() if each.weight_method != "nearest"}
    if solved:
        calibration = list(calibration)  # every block needs the same batches, in the same order
    if calibration is not None:
        calibrate(model, recipes, calibration, progress)
    replacements = quantized_by_blocks(model, solved, calibration, progress) if solved else {}
    for name, recipe in shown(recipes.items(), "quantizing", progress):
        module = replacements.get(recipe.module, recipe.module)
        if isinstance(module, QuantizedLinear):
            continue
        with blamed_on(name, LABEL):
            kind = TrainableLinear if recipe.trainable else QuantizedLinear
            replacements[recipe.module] = kind(module, name, recipe.options)
    for device in {weight_of(each.module).device for each in recipes.values()}:
        _gpus.free_idle_memory(device)
    return replacements


def quantize_model(
    model: nn.Module,
    *,
    inplace: bool = False,
    kinds: Iterable[str] = ("linear",),
    as_linear: Iterable[type[nn.Module]] = (),
    skip: Iterable[str] = (),
    per_layer: Mapping[str, Mapping[str, Any]] | None = None,
    calibration: Iterable[Any] | None = None,
    method: str = "nearest",
    rotation: str | None = None,
    trainable: bool = False,
    progress: bool | None = None,
    **options: Any,
) -> nn.Module:
    """Make a model's linear modules, and any other `kinds` of layer, run on `clq.Linear`.

    Parameters
    ----------
    model : torch.nn.Module
        The float model. Layers that are quantized already stay as they are.
    inplace : bool, default False
        Whether to change `model` and not a copy. If the call raises, no module has been replaced.
    kinds : iterable of str, default ("linear",)
        All that are wanted of "linear", "conv", "experts", "attention" and "embedding", or "all".
    as_linear : iterable of type, optional
        Subclasses of `nn.Linear` whose own `forward` computes just what a linear layer does, as
        Falcon's does. A few inputs check that.
    skip : iterable of str, optional
        Names or glob patterns of modules to keep in float, with all that is in them.
    per_layer : mapping, optional
        From such patterns to options that override the common ones, in order.
    calibration : iterable, optional
        Batches that the float model is called with: a mapping as `model(**batch)`, a tuple or list
        as `model(*batch)`, and anything else as `model(batch)`.
    method : str, default "nearest"
        How weights become codes. "gptq" and "awq" lose less, and need `calibration`. They go
        through the model a block at a time.
    rotation : str, optional
        "hadamard" makes each layer rotate its weight and its inputs, which spreads their outliers.
    trainable : bool, default False
        Whether the layers keep their float weights, as `TrainableLinear`s, until `freeze`.
    progress : bool, optional
        Whether to show progress bars. By default only a call with `calibration` does.
    **options
        Keywords of `clq.Linear`, such as `weights="mxfp4"` or `accumulator`, and two that are
        worked out from `calibration`. `smoothing_alpha=0.5` applies SmoothQuant.
        `input_scale="minmax"`, `"percentile"` (with `percentile=`) or, for integers, `"mse"` gives
        static scales. `damping` is GPTQ's. With AWQ, `fold_scales=True` moves the scales into
        the modules that make the layers' inputs, as other libraries' checkpoints need.

    Returns
    -------
    torch.nn.Module
        The model, with a `QuantizedLinear` in the place of each `nn.Linear` and each `Conv1D` of
        transformers. Modules of the other kinds have such layers as children. It saves and loads by
        `state_dict`, `torch.save` and transformers' `save_pretrained`.

    Raises
    ------
    TypeError
        If `model` is not a module, an option is unknown, or `calibration` is a single batch.
    ValueError
        If a pattern matches nothing, a kind is unknown, `clq.Linear` refuses an option or a weight,
        or a layer holds another library's codes or belies `as_linear`. Also if `calibration` is
        missing, unused or misses a layer.

    Warns
    -----
    UserWarning
        If a module of these kinds stays in float, or over a tenth of the weights do. It names them
        and says why. Also if nothing is quantized, or the result can still call a float layer,
        or a layer is rounded to nearest because no batch reaches it.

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
    check_model(model, f"{LABEL}: model")
    patterns = [skip] if isinstance(skip, str) else list(skip)
    selection = select(model, patterns, _opening.checked_kinds(kinds), as_linear)
    options |= {"method": method, "rotation": rotation, "trainable": trainable}
    asked, lost = options_of(selection, options, {} if per_layer is None else per_layer)
    recipes, openings = recipes_of(selection.chosen, asked, options), selection.openings
    check_calibration(recipes.values(), calibration)
    for warning in filter(None, (selection.warning, lost)):
        warnings.warn(warning, stacklevel=2)
    progress = calibration is not None if progress is None else progress
    with _opening.opened(model, openings) as opened:
        replacements = _quantized(opened, recipes, calibration, progress)
    floats = {*replacements, *openings}
    if inplace and model not in floats:
        _replacing.warn_of_float_references(model, floats)
        return _replacing.in_place(model, replacements, openings)
    result = _replacing.in_a_copy(model, replacements, openings)
    _replacing.warn_of_float_references(result, floats)
    return result
