"""Makes a quantized model of a checkpoint, a layer at a time."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import nn
from torch.nn.utils.parametrize import type_before_parametrizations

import clquant as clq
from clquant._formats._format import FormatLike
from clquant._layers.linear._sums import LayerAccumulator
from clquant.checkpoints import Checkpoint, read
from clquant.checkpoints._contents import blamed_on
from clquant.torch import _building, _gpus, _opening, _replacing
from clquant.torch._batches import check_model, shown
from clquant.torch._filling import device_for, floats_for, listing
from clquant.torch._floats import linear_kinds, weight_of
from clquant.torch._module import QuantizedLinear
from clquant.torch._names import Names, is_pretrained
from clquant.torch._obstacles import has_assigned_forward, has_hooks
from clquant.torch._places import Places, places_of, weight_key

# Older checkpoints saved these buffers, and `read` has warned of a cache's scales.
_NEEDLESS = (r"rotary_emb\.inv_freq$", r"position_ids$", r"^rope_freqs\.", r"\.[kv]_scale$")


def _checked(layer: clq.Linear, module: Any, name: str) -> clq.Linear:
    shape = list(weight_of(module).shape)[:: 1 if isinstance(module, nn.Linear) else -1]
    if (found := [layer.out_features, layer.in_features]) != shape:
        raise ValueError(f"{weight_key(name)} has shape {found}, not the model's {shape}")
    if module.bias is not None and layer.bias is None:
        raise ValueError(f"it lacks {name}.bias")
    # A table has the bias of a head that shares it, and does not add it.
    if module.bias is not None or layer.bias is None or name.endswith(".table"):
        return layer
    if layer.bias.any():
        raise ValueError(f"it has {name}.bias, which the model lacks")
    return layer._without_bias()  # AutoGPTQ gave every layer one


def _shell(module: nn.Module, device: torch.device) -> nn.Module:
    """The module as it would be on the device, with no values and no memory."""
    shell: nn.Module = object.__new__(type_before_parametrizations(module))
    weight = weight_of(module)
    hollow = torch.zeros((), dtype=weight.dtype, device=device).expand(weight.shape)
    vars(shell).update(vars(module), weight=hollow, bias=None)
    return shell


def _replacements(
    checkpoint: Checkpoint,
    modules: Mapping[str, nn.Module],
    layers: Mapping[str, str],
    device: torch.device | None,
    progress: bool,
) -> dict[nn.Module, QuantizedLinear]:
    replacements: dict[nn.Module, QuantizedLinear] = {}
    made: dict[object, QuantizedLinear] = {}
    # A table that is also a head has the head's name.
    names = sorted(layers, key=lambda name: name.endswith(".table"))
    for name in shown(names, "loading", progress):
        module, weight = modules[name], weight_of(modules[name])
        place, source = device_for(weight, device), checkpoint._contents.layers[layers[name]]
        key = source, place, weight.shape
        if key not in made:
            with _gpus.using(place):
                layer = checkpoint[layers[name]]
            with blamed_on(str(checkpoint._path)):
                layer = _checked(layer, module, name)
            made[key] = QuantizedLinear._of(_shell(module, place), name, layer)
        replacements[module] = made[key]
    return replacements


def _float_tensors(model: nn.Module, layers: Mapping[str, nn.Module]) -> dict[str, Any]:
    """The model's state, less what the layers take over. That includes any bias tied to theirs."""
    biases = {id(each.bias) for each in layers.values()}
    parts = {part for each in layers.values() for part in each.modules()}
    owners = {name for name, each in model.named_modules(remove_duplicate=False) if each in parts}
    return {
        name: each
        for name, each in model.state_dict(keep_vars=True).items()
        if name.rpartition(".")[0] not in owners and id(each) not in biases
    }


def _check_float(model: nn.Module) -> None:
    check_model(model, "load: model")
    for name, module in model.named_modules():
        if isinstance(module, QuantizedLinear):
            raise ValueError(
                f"load: {name or 'the model'} is quantized already. Pass the float model, which "
                "may be on the meta device"
            )


def _check_replaceable(modules: Mapping[str, nn.Module]) -> None:
    for name, module in modules.items():
        if has_hooks(module) or has_assigned_forward(module):
            raise ValueError(
                f"load: {name or 'the model'} has hooks or a forward of its own, which its "
                "quantized layer would lack. Attach them after load"
            )


def _left_over(model: nn.Module, unused: list[str]) -> list[str]:
    needless = [*_NEEDLESS, *(getattr(model, "_keys_to_ignore_on_load_unexpected", None) or ())]
    state = model.state_dict(keep_vars=True)
    return [k for k in unused if k not in state and not any(re.search(e, k) for e in needless)]


def _warn(checkpoint: Checkpoint, places: Places, unused: list[str]) -> None:
    if places.decoded:
        warnings.warn(
            f"load: {listing(places.decoded)} of {checkpoint._path} run in float, with their "
            "codes decoded, since clquant has no quantized form of their modules",
            stacklevel=3,
        )
    if unused:
        warnings.warn(
            f"load: the model has no place for {listing(unused)} of {checkpoint._path}",
            stacklevel=3,
        )


def load(
    path: str | os.PathLike[str],
    model: nn.Module | None = None,
    *,
    device: torch.device | str | int | None = None,
    dtype: torch.dtype | None = None,
    inputs: FormatLike | None = None,
    accumulator: LayerAccumulator = None,
    progress: bool = False,
) -> nn.Module:
    """Load a quantized checkpoint as a model that runs on its codes.

    It takes whatever `clquant.checkpoints.read` does. Each layer goes straight to its device, so
    the model is never in memory as floats. Nothing in the checkpoint is executed.

    Parameters
    ----------
    path : str or os.PathLike
        A folder or a GGUF file.
    model : torch.nn.Module, optional
        The float model, which may be on the meta device. It is changed in place, unless the call
        raises. By default transformers builds it from the checkpoint's config, in eval mode.
    device : torch.device, str or int, optional
        Where the model goes. By default that is where its tensors are, or else the CPU.
    dtype : torch.dtype, optional
        The float type of a model that transformers builds. The default is the config's, and
        float32 for GGUF.
    inputs : str or Format, optional
        The format that the layers give their inputs, or "float", instead of the checkpoint's.
    accumulator : TensorCore, "exact" or Accumulator, optional
        How the layers sum their products, as for `clq.Linear`.
    progress : bool, default False
        Whether to show a progress bar.

    Returns
    -------
    torch.nn.Module
        The model, with the same kinds of module as `quantize_model` gives.

    Raises
    ------
    ValueError
        If a tensor is missing or misshapen, a file is cut or damaged, the scheme is unknown, or
        transformers cannot build the model. Also if a module to be replaced has hooks.
    OSError
        If the checkpoint or one of its shards is missing or cannot be read.
    ImportError
        If the `checkpoints` extra is not installed, or transformers is needed and is not.

    Warns
    -----
    UserWarning
        If a quantized weight has to run in float, or the model has no place for a tensor.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import load, quantize_model, save
    >>> save(quantize_model(torch.nn.Sequential(torch.nn.Linear(8, 3)), weights="int4"), "model")
    >>> model = load("model", torch.nn.Sequential(torch.nn.Linear(8, 3, device="meta")))
    >>> model[0].layer.weights, model(torch.ones(5, 8)).shape
    ('int4', torch.Size([5, 3]))
    """
    if model is not None:
        _check_float(model)
        if dtype is not None:
            raise ValueError("load: dtype is for a model that it builds. Cast yours beforehand")
    if dtype is not None and not (isinstance(dtype, torch.dtype) and dtype.is_floating_point):
        raise TypeError(f"load: dtype must be one of torch's float types, not {dtype!r:.60}")
    place = None if device is None else torch.empty(0, device=device).device
    checkpoint = read(path, inputs=inputs, accumulator=accumulator)
    is_inferred = model is None and checkpoint.format == "gguf"  # partly from its tensors' names
    if model is None:
        with blamed_on(str(path)):
            model = _building.empty_model(checkpoint, dtype)
    _building.fill_buffers(model)
    names = Names(model)
    places = places_of(checkpoint, model, names)
    openings = _opening.openings_for(model, [*places.layers, *places.float_experts])
    _check_replaceable({new._name: old for old, new in openings.items()})
    with _opening.opened(model, openings) as opened:
        modules = dict(opened.named_modules(remove_duplicate=False))
        layers = {
            k: v for k, v in places.layers.items() if isinstance(modules.get(k), linear_kinds())
        }
        _check_replaceable(replaced := {name: modules[name] for name in layers})
        wanted = _float_tensors(opened, replaced)
        with blamed_on(str(path)):
            state, unused = floats_for(wanted, checkpoint, places.decoded, names, place)
        replacements = _replacements(checkpoint, modules, layers, place, progress)
    unused += [source for name, source in places.layers.items() if name not in layers]
    if (unused := _left_over(model, unused)) and is_inferred:
        raise ValueError(f"{path} has {listing(unused)}, which its architecture has no place for")
    _warn(checkpoint, places, unused)

    if is_pretrained(model):
        _building.forget_quantization(model.config)
    model = _opening.put_in(model, openings)
    model.load_state_dict(state, strict=False, assign=True)
    model = replacements.get(model) or _replacing.in_place(model, replacements)
    for each in {module._like_weight.device for module in replacements.values()}:
        _gpus.free_idle_memory(each)
    return model if place is None else model.to(place)
