"""A layer as named tensors and text, which is what a pickle and a safetensors file hold.
docs/reference/layers.md describes the format."""

from __future__ import annotations

import dataclasses
import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes, _extras, _writing
from clquant._formats._elements import Element
from clquant._formats._format import Format
from clquant._formats._keywords import has_keywords, weight_format
from clquant._layers.linear import _sums
from clquant._layers.linear._host_weight import HostWeight, checked_weight, scale_bytes
from clquant._layers.linear._recipe import Recipe, checked_recipe
from clquant._ops.epilogue import Activation

FORMAT = "clquant.Linear"
VERSION = 2
_VECTORS = ("bias", "input_scale", "smoothing", "permutation")
_SAFETENSORS_TYPES = ("F32", "I8", "U8")


class Stored(NamedTuple):
    tensors: dict[str, NDArray[Any]]
    metadata: dict[str, str]


class Restored(NamedTuple):
    recipe: Recipe
    weight: HostWeight


class _Settings(NamedTuple):
    """The recipe's JSON, in the words of the layer's keywords."""

    shape: list[int]
    weights: str | dict[str, Any]  # from version 2 on, a `Format`'s keywords
    inputs: str | dict[str, Any]
    group_size: int | None
    symmetric: bool
    per_tensor: bool
    activation: dict[str, Any] | None
    accumulator: dict[str, Any] | str | None
    rotation: str | None


_OPTIONAL = ("accumulator", "rotation")  # settings that are left out if they are None


class _Form(NamedTuple):
    dtype: str
    shape: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.dtype} {list(self.shape)}"


def _is_paired(element: Element) -> bool:
    """The file's own rule, which stays whatever a device comes to hold."""
    return element.bits <= 4


def _has_byte_scales(recipe: Recipe) -> bool:
    return recipe.weights.scale_dtype in _dtypes.BYTE_FLOATS


def _forms(recipe: Recipe) -> dict[str, _Form]:
    """Every tensor of a layer with this recipe."""
    weights, (outputs, inputs) = recipe.weights, recipe.shape
    element = weights.element
    paired = _Form("uint8", (outputs, (inputs + 1) // 2))
    forms = {
        "codes": paired if _is_paired(element) else _Form(element.stored, recipe.shape),
        "scales": _Form("uint8" if _has_byte_scales(recipe) else "float32", recipe.blocks),
    }
    if weights.offset == "zero_point":
        forms["zero_points"] = _Form(element.stored, recipe.blocks)
    if weights.offset == "float":
        forms["offsets"] = _Form("float32", recipe.blocks)
    if weights._two_level:
        forms["global_scale"] = _Form("float32", ())
    vectors = _vectors(recipe).items()
    return forms | {name: _Form(each.dtype.name, each.shape) for name, each in vectors}


def _vectors(recipe: Recipe) -> dict[str, NDArray[Any]]:
    return {name: each for name in _VECTORS if (each := getattr(recipe, name)) is not None}


def _two_to_a_byte(codes: NDArray[Any]) -> NDArray[Any]:
    halves = codes.view(np.uint8) & np.uint8(15)
    packed = halves[:, ::2].copy()
    packed[:, : codes.shape[1] // 2] |= halves[:, 1::2] << 4
    return packed


def _one_to_a_byte(packed: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Shifting down from the top half extends the sign of a signed type."""
    tops = np.stack([packed << 4, packed], axis=-1).reshape(len(packed), 2 * packed.shape[1])
    return np.asarray(tops.view(dtype) >> 4)


def _checksum(tensors: dict[str, NDArray[Any]], settings: str) -> str:
    checksum = zlib.crc32(settings.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].tobytes(), zlib.crc32(name.encode(), checksum))
    return f"{checksum:08x}"


def _header(recipe: Recipe) -> dict[str, str]:
    """The metadata, less the checksum."""
    weights, inputs = recipe.weights, recipe.inputs
    settings = _Settings(
        shape=list(recipe.shape),
        weights=weights.element.name if has_keywords(weights) else weights._keywords(),
        inputs=recipe.input_word or (inputs._keywords() if inputs else "float"),
        group_size=weights.group_size,
        symmetric=weights.symmetric,
        per_tensor=weights.per_tensor,
        activation=dataclasses.asdict(recipe.activation) if recipe.activation else None,
        accumulator=_sums.to_keywords(recipe.accumulator),
        rotation=recipe.rotation,
    )._asdict()
    settings = {k: each for k, each in settings.items() if each is not None or k not in _OPTIONAL}
    return {"format": FORMAT, "format_version": str(recipe.version), "recipe": json.dumps(settings)}


def stored(recipe: Recipe, weight: HostWeight) -> Stored:
    given = weight._asdict() | _vectors(recipe)
    if _is_paired(recipe.weights.element):
        given["codes"] = _two_to_a_byte(weight.codes)
    if _has_byte_scales(recipe):
        given["scales"] = scale_bytes(weight.scales, recipe.weights.scale_dtype)
    tensors = {name: np.asarray(given[name], order="C") for name in _forms(recipe)}
    header = _header(recipe)
    return Stored(tensors, header | {"crc32": _checksum(tensors, header["recipe"])})


def _check_format(metadata: dict[str, str], label: str) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(
            f"{label} is not a layer that Linear.save wrote: its format is "
            f"{metadata.get('format')!r:.60}. Pass codes from elsewhere to Linear.from_quantized"
        )
    version = metadata.get("format_version", "")
    if version.isdecimal() and len(version) < 10 and int(version) > VERSION:
        raise ValueError(
            f"{label} has format version {version}, which is newer than the {VERSION} that this "
            "clquant reads. Upgrade clquant"
        )
    if version not in ("1", str(VERSION)):
        raise ValueError(f"{label} is damaged: its format version is {version!r:.60}")


def _settings_in(text: str) -> _Settings:
    """This checks only what the readers of a layer's keywords take on trust."""
    fields = json.loads(text)
    if not isinstance(fields, dict):
        raise ValueError("its recipe is not a JSON object")
    if unknown := fields.keys() - set(_Settings._fields):
        raise ValueError(f"its recipe has the unknown key {min(unknown)!r:.60}")
    for name in _OPTIONAL:
        fields.setdefault(name, None)
    settings = _Settings(*(fields[name] for name in _Settings._fields))
    shape = settings.shape
    if not isinstance(shape, list) or list(map(type, shape)) != [int, int] or min(shape) < 0:
        raise ValueError(f"its recipe's shape is {shape!r:.60}, not two sizes")
    for name in ("symmetric", "per_tensor"):
        if not isinstance(fields[name], bool):
            raise ValueError(f"its recipe's {name} is {fields[name]!r:.60}, not true or false")
    return settings


def _format_in(keywords: dict[str, Any]) -> Format:
    fields = dict(keywords)
    return Format(fields.pop("name"), **fields)


def _weights_in(settings: _Settings, label: str) -> Format:
    size, symmetric, per_tensor = settings.group_size, settings.symmetric, settings.per_tensor
    if not isinstance(settings.weights, dict):
        return weight_format(
            label, settings.weights, size, symmetric=symmetric, per_tensor=per_tensor
        )
    weights = _format_in(settings.weights)
    if (weights.group_size, weights.symmetric, weights.per_tensor) != (size, symmetric, per_tensor):
        raise ValueError(f"{label} contradicts its weights' format, {weights!r:.80}")
    return weights


def _recipe_in(text: str, tensors: dict[str, NDArray[Any]], version: int) -> Recipe:
    label, settings = "its recipe", _settings_in(text)
    weights = _weights_in(settings, label)
    inputs = _format_in(settings.inputs) if isinstance(settings.inputs, dict) else settings.inputs
    activation = None if settings.activation is None else Activation(**settings.activation)
    shape, vectors = tuple(settings.shape), {name: tensors.get(name) for name in _VECTORS}
    accumulator = _sums.from_keywords(settings.accumulator)
    given: dict[str, Any] = {"rotation": settings.rotation, **vectors}
    recipe = checked_recipe(
        label, shape, weights, inputs, activation=activation, accumulator=accumulator, **given
    )
    if recipe.version > version:
        raise ValueError(f"{label} needs format version {recipe.version}, not {version}")
    return dataclasses.replace(recipe, least_version=version)


def _check_forms(tensors: dict[str, NDArray[Any]], recipe: Recipe) -> None:
    """The checksum covers the tensors' bytes, but not their types and shapes."""
    forms = _forms(recipe)
    for name, form in forms.items():
        if (found := _Form(tensors[name].dtype.name, tensors[name].shape)) != form:
            raise ValueError(f"its {name} should be {form}, not {found}")
    if unknown := tensors.keys() - forms.keys():
        raise ValueError(f"its recipe has no use for the tensor {min(unknown)!r:.60}")


def _parsed(tensors: dict[str, NDArray[Any]], text: str, version: int) -> Restored:
    recipe = _recipe_in(text, tensors, version)
    _check_forms(tensors, recipe)
    recipe.check()
    weights, codes = recipe.weights, tensors["codes"]
    if _is_paired(weights.element):
        codes = _one_to_a_byte(codes, weights.element.stored)[:, : recipe.shape[1]]
    others = (tensors.get(name) for name in ("zero_points", "offsets", "global_scale"))
    return Restored(recipe, checked_weight("its weight", recipe, codes, tensors["scales"], *others))


def restored(contents: Stored, label: str) -> Restored:
    """Any damage is a ValueError."""
    tensors, metadata = contents
    _check_format(metadata, label)
    try:
        parsed = _parsed(tensors, metadata["recipe"], int(metadata["format_version"]))
        if _checksum(tensors, metadata["recipe"]) != metadata["crc32"]:
            raise ValueError("its contents do not match its checksum")
    except KeyError as error:
        raise ValueError(f"{label} is damaged: it lacks {error}") from None
    except RecursionError:
        raise ValueError(f"{label} is damaged: its recipe is nested too deeply") from None
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{label} is damaged: {error}") from None
    return parsed


def _safetensors(module: str = "safetensors") -> Any:
    return _extras.require(module, "safetensors", "a layer's file")


def write(contents: Stored, path: str | os.PathLike[str]) -> None:
    data = _safetensors("safetensors.numpy").save(contents.tensors, contents.metadata)
    _writing.write_whole(path, data)


def _tensor(file: Any, name: str, label: str) -> NDArray[Any]:
    """NumPy lacks some of the types and shapes that a file can name."""
    what = f"{label} is damaged: its tensor {name!r:.60}"
    types = ("I32",) if name == "permutation" else _SAFETENSORS_TYPES
    if (dtype := file.get_slice(name).get_dtype()) not in types:
        raise ValueError(f"{what} has the type {dtype}, which no layer gives it")
    try:
        return np.asarray(file.get_tensor(name))
    except (ValueError, OverflowError) as error:
        raise ValueError(f"{what} has an impossible shape: {error}") from None


def read(path: str | os.PathLike[str], label: str) -> Stored:
    safetensors = _safetensors()
    Path(path).open("rb").close()  # for the usual errors, which name the path
    try:
        with safetensors.safe_open(os.fspath(path), framework="numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            _check_format(metadata, label)
            return Stored({name: _tensor(file, name, label) for name in names}, metadata)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{label} is damaged, or is not a safetensors file: {error}") from None
