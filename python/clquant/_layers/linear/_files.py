"""A layer as named tensors and text, which is what a pickle and a safetensors file hold.
docs/reference/layers.md describes the format."""

from __future__ import annotations

import dataclasses
import importlib
import json
import os
import uuid
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._layers.linear._codes import Quantized, checked_codes
from clquant._layers.linear._recipe import Recipe, checked_recipe
from clquant._ops.epilogue import Activation

FORMAT = "clquant.Linear"
VERSION = 1
_SETTINGS = ("weights", "inputs", "group_size", "symmetric", "per_tensor")
_VECTORS = ("bias", "input_scale", "smoothing")


class Stored(NamedTuple):
    tensors: dict[str, NDArray[Any]]
    metadata: dict[str, str]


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


def stored(recipe: Recipe, weight: Quantized) -> Stored:
    given = {
        "codes": _two_to_a_byte(weight.codes) if recipe.stored_bits == 4 else weight.codes,
        "scales": weight.scales,
        "zero_points": None if recipe.symmetric else weight.zero_points,
        **{name: getattr(recipe, name) for name in _VECTORS},
    }
    tensors = {
        name: np.asarray(each, order="C") for name, each in given.items() if each is not None
    }
    settings = json.dumps(
        {
            "shape": recipe.shape,
            **{name: getattr(recipe, name) for name in _SETTINGS},
            "activation": recipe.activation and dataclasses.asdict(recipe.activation),
        }
    )
    header = {"format": FORMAT, "format_version": str(VERSION)}
    return Stored(tensors, {**header, "recipe": settings, "crc32": _checksum(tensors, settings)})


def _check_format(metadata: dict[str, str], label: str) -> None:
    if metadata.get("format") != FORMAT:
        raise ValueError(
            f"{label} is not a layer that Linear.save wrote: its format is "
            f"{metadata.get('format')!r:.60}. Pass codes from elsewhere to Linear.from_quantized"
        )
    version = metadata.get("format_version", "")
    if version.isdecimal() and int(version) > VERSION:
        raise ValueError(
            f"{label} has format version {version}, which is newer than the {VERSION} that this "
            "clquant reads. Upgrade clquant"
        )
    if version != str(VERSION):
        raise ValueError(f"{label} is damaged: its format version is {version!r:.60}")


def _parsed(tensors: dict[str, NDArray[Any]], text: str) -> tuple[Recipe, Quantized]:
    settings = json.loads(text)
    outputs, inputs = settings["shape"]
    keywords = {name: settings[name] for name in _SETTINGS}
    keywords |= {name: tensors.get(name) for name in _VECTORS}
    activation = Activation(**settings["activation"]) if settings["activation"] else None
    recipe = checked_recipe("its recipe", (outputs, inputs), activation=activation, **keywords)
    codes, packed = tensors["codes"], recipe.stored_bits == 4
    expected = ("uint8", (outputs, (inputs + 1) // 2)) if packed else (recipe.dtype, recipe.shape)
    if (codes.dtype.name, codes.shape) != expected:
        raise ValueError(f"its codes are {(codes.dtype.name, codes.shape)}, not {expected}")
    if packed:
        codes = _one_to_a_byte(codes, recipe.dtype)[:, :inputs]
    zero_points = None if recipe.symmetric else tensors["zero_points"]
    return recipe, checked_codes("its weight", recipe, codes, tensors["scales"], zero_points)


def restored(contents: Stored, label: str) -> tuple[Recipe, Quantized]:
    tensors, metadata = contents
    _check_format(metadata, label)
    try:
        parsed = _parsed(tensors, metadata["recipe"])
        if _checksum(tensors, metadata["recipe"]) != metadata["crc32"]:
            raise ValueError("its contents do not match its checksum")
    except KeyError as error:
        raise ValueError(f"{label} is damaged: it lacks {error}") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{label} is damaged: {error}") from None
    return parsed


def _safetensors(module: str = "safetensors") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError("a layer's file needs: pip install 'clquant[safetensors]'") from error


def write(contents: Stored, path: str | os.PathLike[str]) -> None:
    """The file takes its name only once it is whole."""
    data = _safetensors("safetensors.numpy").save(contents.tensors, contents.metadata)
    target = Path(path).resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if partial.exists():
            partial.unlink()


def read(path: str | os.PathLike[str], label: str) -> Stored:
    safetensors = _safetensors()
    Path(path).open("rb").close()  # for the usual errors, which name the path
    try:
        with safetensors.safe_open(os.fspath(path), framework="numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            _check_format(metadata, label)
            return Stored({name: file.get_tensor(name) for name in names}, metadata)
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(f"{label} is damaged, or is not a safetensors file: {error}") from None
