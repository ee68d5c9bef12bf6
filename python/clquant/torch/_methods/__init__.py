"""The methods that do better than rounding to nearest, applied to a model a block at a time.

Each block gets the inputs that the quantized blocks before it give, so it makes up for them too.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

import clquant as clq
from clquant._layers.linear import _recipe as layer_recipe
from clquant.torch import _gpus
from clquant.torch._batches import blamed_on, check_some, shown
from clquant.torch._calibration import fill_static_scales
from clquant.torch._floats import matrix_of, name_of, near, to_numpy
from clquant.torch._left_in_float import with_reasons
from clquant.torch._methods import _awq, _gptq
from clquant.torch._methods._blocks import Blocks
from clquant.torch._methods._folding import Sources, divided
from clquant.torch._methods._moments import Collector, Moments
from clquant.torch._methods._stacks import Block
from clquant.torch._module import QuantizedLinear
from clquant.torch._recipes import LABEL, Recipe
from clquant.torch._rotation import rotated

__all__ = ["quantized_by_blocks"]


@contextlib.contextmanager
def _solving(name: str, module: nn.Module) -> Iterator[None]:
    """A caller's autocast is for the model's own products."""
    device = near(matrix_of(module)[:0]).device
    with blamed_on(name, LABEL), _gpus.using(device), torch.autocast(device.type, enabled=False):
        yield


def _weight(module: nn.Module) -> torch.Tensor:
    weight = near(matrix_of(module)).float().contiguous()
    if not weight.isfinite().all():
        raise ValueError("the weight must be finite, but holds a NaN or an infinity")
    return weight


def _layer_recipe(module: nn.Module, options: Mapping[str, Any]) -> layer_recipe.Recipe:
    """What `clq.Linear` makes of the options, with no weight to quantize."""
    (outputs, inputs), bias = matrix_of(module).shape, module.bias
    of_a_row = clq.reference.Linear(np.ones((1, inputs), np.float32), **options)._recipe
    biases = layer_recipe.checked_bias(
        to_numpy(bias) if isinstance(bias, torch.Tensor) else None, (outputs, inputs), "Linear"
    )
    return dataclasses.replace(of_a_row, shape=(outputs, inputs), bias=biases)


def _with_scales_of(module: nn.Module, recipe: layer_recipe.Recipe) -> layer_recipe.Recipe:
    """transformers rounds an export's scales to the model's type, so choose ones that it holds."""
    weights, dtype = recipe.weights, matrix_of(module).dtype
    is_plain = weights.scale_dtype == "float32" and not (weights.match or weights.scale_rule)
    is_exportable = weights.offset != "float" and weights.element.kind != "table"
    if dtype.itemsize != 2 or not is_plain or not is_exportable:
        return recipe
    narrow = clq.Format(weights, scale_dtype=name_of(dtype))
    return dataclasses.replace(recipe, weights=narrow)


def _solved(module: nn.Module, asked: Recipe, moments: Moments, is_folded: bool) -> clq.Linear:
    """With `is_folded`, its input comes already divided by its smoothing."""
    recipe, weight = _layer_recipe(module, asked.options), _weight(module)
    hessian = moments.hessian.to(weight.device)
    if recipe.smoothing is not None:
        factors = weight.new_tensor(recipe.smoothing)
        weight, hessian = weight * factors, (hessian / factors).div_(factors[:, None])
    weight = rotated(weight, recipe.rotation)
    hessian = rotated(rotated(hessian, recipe.rotation).T, recipe.rotation).T
    if asked.weight_method == "gptq":
        damping = asked.damping or _gptq.usual_damping(len(hessian), moments.rows)
        codes = _gptq.solved(_with_scales_of(module, recipe), weight, hessian, damping)
    else:
        codes = _awq.clipped(_with_scales_of(module, recipe), weight, hessian)
    recipe = dataclasses.replace(recipe, smoothing=None) if is_folded else recipe
    return clq.Linear._of(recipe, codes, asked.options.get("variant"), None)


class _Work:
    def __init__(self, model: nn.Module, blocks: Blocks, recipes: Mapping[str, Recipe]) -> None:
        self._blocks, self._recipes, self._sources = blocks, recipes, Sources(model, blocks)
        self.replacements: dict[nn.Module, nn.Module] = {}
        self.unreached: list[str] = []

    def _moments(self, block: Block) -> dict[str, Moments]:
        collector = Collector()
        self._blocks.watch(block, block.layers, collector.see)
        moments = collector.finished()
        for name, each in moments.items():
            if not each.hessian.diagonal().isfinite().all():
                raise ValueError(
                    f"{LABEL}: at {name or 'the model'}: a calibration input is not finite, or its "
                    "square is beyond float32"
                )
        self.unreached += [name for name in block.layers if name not in moments]
        return moments

    def _smooth(self, names: Sequence[str], moments: Moments) -> torch.Tensor:
        recipes = [self._recipes[name] for name in names]
        with _solving(names[0], recipes[0].module):
            layers = [(_layer_recipe(r.module, r.options), _weight(r.module)) for r in recipes]
            factors = _awq.best_factors(layers, moments.hessian.to(layers[0][1].device))
        for recipe in recipes:
            recipe.options["smoothing"] = to_numpy(factors)
        return factors

    def _search_scales(self, block: Block, moments: Mapping[str, Moments]) -> set[str]:
        """Gives AWQ's layers their smoothing, and returns those whose sources now apply it."""
        sharing: dict[Moments, list[str]] = {}
        for name, each in moments.items():
            if self._recipes[name].folds_scales:
                sharing.setdefault(each, []).append(name)
            elif self._recipes[name].weight_method == "awq":
                self._smooth([name], each)
        folded: set[str] = set()
        for shared, names in sharing.items():
            if source := self._sources.of(block, [block.layers[name] for name in names]):
                self.replacements[source] = divided(source, self._smooth(names, shared))
                folded.update(names)
        return folded

    def do(self, block: Block) -> None:
        earlier, moments = set(self.replacements), self._moments(block)
        folded = self._search_scales(block, moments)
        recipes = {name: self._recipes[name] for name in block.layers}
        static = {name: each for name, each in recipes.items() if each.scales_inputs_late}
        fill_static_scales(static, functools.partial(self._blocks.watch, block))
        for name in [name for name in recipes if name in moments]:
            own = recipes[name].module
            module = self.replacements.get(own, own)
            with _solving(name, module):
                layer = _solved(module, recipes[name], moments.pop(name), name in folded)
                self.replacements[own] = QuantizedLinear._of(module, name, layer)
        for module in self.replacements.keys() - earlier:
            self._blocks.stand_in(module, self.replacements[module])


def quantized_by_blocks(
    model: nn.Module, recipes: Mapping[str, Recipe], batches: Sequence[Any], progress: bool
) -> dict[nn.Module, nn.Module]:
    """The quantized modules, and float copies of others into which scales were folded."""
    check_some(len(batches), LABEL, "the calibration set")
    layers = {name: each.module for name, each in recipes.items() if matrix_of(each.module).numel()}
    title = " and ".join(sorted({each.weight_method.upper() for each in recipes.values()}))
    modes = {module: module.training for module in model.modules()}
    with Blocks(model, layers, batches) as blocks:
        work = _Work(model, blocks, recipes)
        for block in shown(blocks.in_order(), title, progress):
            work.do(block)
    for module, replacement in work.replacements.items():
        replacement.training = modes[module]
    if work.unreached:
        names = with_reasons(dict.fromkeys(work.unreached, "no batch reached it"))
        warnings.warn(
            f"{LABEL} rounded these to nearest: {names}. Add batches that do, or give them "
            'method="nearest" with per_layer',
            stacklevel=4,
        )
    return work.replacements
