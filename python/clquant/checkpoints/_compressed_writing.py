"""Layers as the config and the tensors of compressed-tensors."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

import clquant as clq
from clquant._base import _dtypes
from clquant._layers.linear._base import LinearBase
from clquant._layers.linear._host_weight import scale_bytes
from clquant._layers.linear._recipe import Recipe
from clquant.checkpoints._bits import packed
from clquant.checkpoints._compressed_formats import LIBRARY, settings_of
from clquant.checkpoints._scheme import E4M3

# A recipe that has any other field is refused, so that a new one is never dropped.
_HELD = ("shape", "weights", "inputs", "bias", "input_scale", "least_version")
_EXPERTS = r"re:.*\.experts\.\d+\.\w+$"  # transformers looks for a pattern with this word
_CURES = {"smoothing": ' (method="awq" leaves none with fold_scales=True)'}


def _layout(recipe: Recipe) -> str:
    weights, element = recipe.weights, recipe.weights.element
    if element.kind == "integer":
        is_bytes = element.bits == 8 and recipe.inputs is not None
        return "int-quantized" if is_bytes or weights.group_rows > 1 else "pack-quantized"
    if weights._two_level:
        return "nvfp4-pack-quantized"
    if element.bits < 8:
        return f"mxfp{element.bits}-pack-quantized"
    is_mx = "scale_dtype" in settings_of(weights, "weights")
    return "mxfp8-quantized" if is_mx else "float-quantized"


def _input_settings(inputs: clq.Format, *, is_static: bool) -> dict[str, Any]:
    settings = settings_of(inputs, "inputs")
    if inputs.rounding != "half_even":
        raise ValueError(f"inputs with rounding={inputs.rounding!r}")
    if not inputs._two_level:
        return settings | {"dynamic": not is_static}
    if not is_static:
        raise ValueError('NVFP4 inputs without a static scale, which input_scale="minmax" gives')
    return settings | {"dynamic": "local"}


def group_of(recipe: Recipe) -> dict[str, Any]:
    """One of `config_groups`, less its targets. The ValueError says what the format lacks."""
    for field in dataclasses.fields(recipe):
        if field.name not in _HELD and getattr(recipe, field.name) is not None:
            raise ValueError(f"a layer's {field.name}{_CURES.get(field.name, '')}")
    inputs, size = recipe.inputs, recipe.shape[1]
    is_static = recipe.input_scale is not None
    group = {
        "weights": settings_of(recipe.weights, "weights"),
        "input_activations": inputs and _input_settings(inputs, is_static=is_static),
        "output_activations": None,
    }
    for format in (recipe.weights, inputs):
        if format and format.group_size and format.group_rows == 1 and size % format.group_size:
            raise ValueError(f"a short last group, as {size} inputs in {format.group_size}s leave")
    return group | {"format": _layout(recipe)}


def config_of(
    groups: Mapping[str, dict[str, Any]],
    experts: dict[str, Any] | None,
    floats: Iterable[str],
    in_files: Mapping[str, str],
) -> dict[str, Any]:
    """`groups` has each layer's `group_of`, but for the experts'. `floats` names the other modules.

    transformers looks for a module's name in the model, and vLLM for that in the files.
    """

    def both(names: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(e for name in names for e in (name, in_files.get(name, name))))

    members: dict[str, list[str]] = {}
    for name, group in groups.items():
        members.setdefault(json.dumps(group), []).append(name)
    # The commonest comes last, since compressed-tensors warns of names that "Linear" has taken.
    ordered = sorted(members.values(), key=len)
    listed = [
        {"targets": ["Linear"] if names is ordered[-1] else both(names), **groups[names[0]]}
        for names in ordered
    ]
    listed += [{"targets": [_EXPERTS], **experts}] if experts else []
    width = len(str(len(listed)))  # transformers sorts the keys
    layouts = {each["format"] for each in listed}
    return {
        "quant_method": LIBRARY,
        "format": layouts.pop() if len(layouts) == 1 else "mixed-precision",
        "quantization_status": "compressed",
        "config_groups": {f"group_{i:0{width}}": each for i, each in enumerate(listed)},
        "ignore": both(floats),
    }


def _narrowed(values: NDArray[np.float32], dtype: str) -> NDArray[Any]:
    """In the model's type, as llm-compressor stores them, unless that would round one."""
    with np.errstate(over="ignore"):
        narrow = values.astype(_dtypes.named(dtype))
    return narrow if np.array_equal(narrow.astype(np.float32), values) else values


def _divisor(scale: Any, format: clq.Format) -> NDArray[np.float32]:
    """NVFP4's global scale, which multiplies elsewhere."""
    scales = np.array(scale, np.float32).reshape(1)
    return scales if format.match == LIBRARY else np.float32(1) / scales


def _rounds_alike(scales: NDArray[np.float32], global_scale: Any, divisor: Any) -> bool:
    """Whether transformers, which decodes NVFP4 to bfloat16, gives each code the layer's value."""
    values, bfloat16 = clq.Format("nvfp4").element.values()[:, None], _dtypes.named("bfloat16")
    ours, theirs = values * (scales * global_scale), values * (scales / divisor)
    return np.array_equal(ours.astype(bfloat16), theirs.astype(bfloat16))


def _fitting_divisor(layer: LinearBase) -> NDArray[np.float32] | None:
    """A neighbour of the reciprocal may keep the weights, where that tips a tie the other way."""
    format, global_scale = layer._recipe.weights, np.float32(layer.global_scale)
    nearest = _divisor(global_scale, format)
    if format.match == LIBRARY:
        return nearest
    scales = np.unique(layer.scales)
    divisors = nearest, np.nextafter(nearest, np.inf), np.nextafter(nearest, 0)
    return next((each for each in divisors if _rounds_alike(scales, global_scale, each)), None)


def keeps_global_scale(layer: LinearBase) -> bool:
    return layer.global_scale is None or _fitting_divisor(layer) is not None


def _integers(
    codes: NDArray[Any], format: clq.Format, *, is_packed: bool
) -> NDArray[np.int8] | NDArray[np.int32]:
    element, data = format.element, codes.view(np.uint8)
    if is_packed:
        return packed(data - np.uint8(element.low % 256), element.bits, "int32")
    return (data - np.uint8(element.middle)).view(np.int8)


def tensors_of(layer: LinearBase, rows: slice, dtype: str) -> dict[str, NDArray[Any]]:
    """For a layer that `group_of` accepts, in a model whose floats are of `dtype`.

    Only a layer with no bias and no blocks of rows may be taken some `rows` at a time.
    """
    recipe, weight = layer._recipe, layer._on_host()
    codes, scales, zero_points = (
        each[rows] for each in (weight.codes, weight.scales, weight.zero_points)
    )
    weights, layout = recipe.weights, _layout(recipe)
    own = np.s_[0] if weights.per_tensor else np.s_[:]
    tensors = {"weight_scale": _narrowed(scales[own], dtype)}
    if layout.startswith("mx"):
        tensors["weight_scale"] = scale_bytes(scales, _dtypes.E8M0)
    if weights._two_level:
        tensors["weight_scale"] = scale_bytes(scales, E4M3).view(_dtypes.named(E4M3))
        fitting, nearest = _fitting_divisor(layer), _divisor(weight.global_scale, weights)
        tensors["weight_global_scale"] = nearest if fitting is None else fitting
    if layout == "pack-quantized":
        tensors["weight_packed"] = _integers(codes, weights, is_packed=True)
        tensors["weight_shape"] = np.array(codes.shape, np.int64)
    elif layout == "int-quantized":
        tensors["weight"] = _integers(codes, weights, is_packed=False)
    elif weights.element.bits < 8:
        tensors["weight_packed"] = packed(codes, weights.element.bits, "uint8")
    else:
        tensors["weight"] = codes.view(_dtypes.named(E4M3))
    if not weights.symmetric:
        is_packed = layout == "pack-quantized" and not weights.per_tensor
        tensors["weight_zero_point"] = _integers(zero_points[own].T, weights, is_packed=is_packed).T
    if recipe.inputs and recipe.input_scale is not None:
        if recipe.inputs._two_level:
            tensors["input_global_scale"] = _divisor(recipe.input_scale, recipe.inputs)
        else:
            tensors["input_scale"] = _narrowed(recipe.input_scale.reshape(1), dtype)
    if recipe.bias is not None:
        tensors["bias"] = _narrowed(recipe.bias, dtype)
    return {name: np.array(each, order="C") for name, each in tensors.items()}
