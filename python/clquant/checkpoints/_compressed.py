"""compressed-tensors, as llm-compressor writes it."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

import clquant as clq
from clquant.checkpoints import _compressed_formats
from clquant.checkpoints._bits import unpacked
from clquant.checkpoints._contents import Keywords
from clquant.checkpoints._fp8 import CACHE_SCALES
from clquant.checkpoints._gptq import in_groups
from clquant.checkpoints._scheme import E4M3, FLOATS, ForeignScheme, LayerTensors, parts
from clquant.checkpoints._settings import Settings

_LAYOUTS = (
    *(f"{kind}-quantized" for kind in ("int", "float", "naive", "pack", "mxfp8")),
    *(f"{kind}-pack-quantized" for kind in ("nvfp4", "mxfp4", "mxfp6")),
    *("lut-b", "mixed-precision", "dense", "fakequant"),
)
_INTEGERS = ("int8", "int32", "int64")
_CURE = 'Pass inputs="float", or another format, to run the weights without it'
_CLASS_NAME = re.compile(r"[A-Z]\w*")
_EMBEDDING_NAME = re.compile(r"(embed\w*|wte|wpe|shared)$")


def _check_transforms(settings: Settings) -> None:
    """A rotation of weights alone is in their codes already."""
    for group in settings.section("transform_config").sections("config_groups").values():
        steps = group.values.get("apply", [])
        for step in steps if isinstance(steps, list) else [steps]:
            Settings(step, f"{group.where}.apply").choice(
                "location", ("weight_input", "weight_output")
            )


def _signed(words: NDArray[Any], bits: int, count: int) -> NDArray[np.int8]:
    return (unpacked(words, bits, count) - np.uint8(1 << bits - 1)).view(np.int8)


def _codes(tensors: LayerTensors, weights: clq.Format) -> NDArray[Any]:
    element, bits = weights.element, weights.element.bits
    if "weight" in tensors and tensors.entry("weight").dtype in FLOATS:
        raise ValueError("its weight is floats and not codes. Save it with save_compressed=True")
    if element.kind == "float" and bits < 8:
        data = tensors.read("weight_packed", ("uint8",), [None, None])
        return unpacked(data, bits, data.shape[1] * 8 // bits)
    if "weight_packed" not in tensors and "weight_shape" not in tensors:
        return tensors.read("weight", (element.dtype,), [None, None])
    outputs, inputs = tensors.read("weight_shape", _INTEGERS, [2]).tolist()
    words = tensors.read("weight_packed", ("int32",), [outputs, parts(inputs * bits, 32)])
    return _signed(words, bits, inputs)


def _zero_points(tensors: LayerTensors, weights: clq.Format, blocks: tuple[int, ...]) -> Any:
    key, bits = "weight_zero_point", weights.element.bits
    if weights.per_tensor:
        return tensors.one(key, _INTEGERS)
    if tensors.entry(key).dtype != "int32":
        return tensors.read(key, _INTEGERS, blocks)
    words = tensors.read(key, ("int32",), [parts(blocks[0] * bits, 32), blocks[1]])
    return _signed(words.T, bits, blocks[0]).T


def _scales(tensors: LayerTensors, weights: clq.Format, blocks: tuple[int, ...]) -> Any:
    if weights.per_tensor:
        return tensors.one("weight_scale")
    if weights.scale_rule and tensors.entry("weight_scale").dtype == "uint8":
        return tensors.read("weight_scale", ("uint8",), blocks)
    return tensors.floats("weight_scale", blocks)


def _from_codebooks(tensors: LayerTensors, settings: Settings) -> Keywords:
    """In LUT-B each tile has a table of eight E4M3 values. The layer holds the values."""
    settings.choice("num_bits", (3,))
    rows, columns = settings.pair("block_structure")
    key = "sub_block_structure" if "sub_block_structure" in settings.values else "block_structure"
    group_rows, group_size = settings.pair(key)
    if rows % group_rows or columns % group_size:
        settings.refuse(key, "must divide block_structure")
    data = tensors.read("weight_packed", ("uint8",), [None, None, rows * columns * 3 // 8])
    down, across = data.shape[:2]
    tables = tensors.read("weight_codebook", (E4M3,), [down, across, 8]).view(np.uint8)
    count = rows * columns // (group_rows * group_size)
    scales = tensors.read("weight_scale", ("uint8",), [down, across, *[count] * (count > 1)])

    def untiled(tiles: NDArray[np.uint8], height: int) -> NDArray[np.uint8]:
        return tiles.reshape(down, across, height, -1).swapaxes(1, 2).reshape(down * height, -1)

    return {
        "codes": untiled(np.take_along_axis(tables, unpacked(data, 3, rows * columns), -1), rows),
        "scales": untiled(scales, rows // group_rows),
        "weights": clq.Format("mxfp8", group_rows=group_rows, group_size=group_size),
    }


class CompressedTensors(ForeignScheme):
    signs = ("weight_packed", "weight_scale", "weight_shape", "weight_global_scale")
    others = (
        *("weight", "weight_zero_point", "weight_g_idx", "weight_codebook"),
        *("input_scale", "input_zero_point", "input_global_scale", "output_zero_point"),
        *CACHE_SCALES,
    )

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.choice("format", _LAYOUTS, "dense")
        settings.section("sparsity_config").choice("format", ("dense",), "dense")
        _check_transforms(settings)
        self.omissions = ["the key-value cache"] if "kv_cache_scheme" in settings.values else []
        self._targets: dict[str, Settings] = {}
        for group in settings.sections("config_groups").values():
            group.choice("format", _LAYOUTS, "dense")
            if "weights" in group.values:
                self._targets |= dict.fromkeys(group.names("targets"), group)
            else:
                self.omissions.append(f"what flows through {', '.join(group.names('targets'))}")
        patterns = sorted(each for each in self._targets if each.startswith("re:"))
        self._patterns = {each: settings.pattern(each[3:]) for each in patterns}

    def _group(self, name: str) -> Settings:
        """A name goes before a pattern, and that before a class, which a file does not give."""
        classes = [each for each in self._targets if _CLASS_NAME.fullmatch(each)]
        is_table = bool(_EMBEDDING_NAME.search(name))
        classes.sort(key=lambda each: (("Embedding" in each) != is_table, each != "Linear"))
        patterns = [text for text, pattern in self._patterns.items() if pattern.match(name)]
        for target in (name, *patterns, *classes):
            if target in self._targets:
                return self._targets[target]
        groups = set(self._targets.values())
        if len(groups) != 1:
            raise ValueError("it holds codes, but is a target of none of the config_groups")
        return groups.pop()

    def weight(self, tensors: LayerTensors) -> Keywords:
        settings = self._group(tensors.name).section("weights")
        if settings.values.get("type") == "codebook":
            return _from_codebooks(tensors, settings)
        has_powers = tensors.entry("weight_scale").dtype == "uint8"
        weights = _compressed_formats.weight_format(settings, has_powers=has_powers)
        codes = _codes(tensors, weights)
        blocks = weights._scales_shape(codes.shape)
        keywords = {"codes": codes, "scales": _scales(tensors, weights, blocks), "weights": weights}
        if not weights.symmetric:
            keywords["zero_points"] = _zero_points(tensors, weights, blocks)
        if weights._two_level:
            keywords["global_scale"] = tensors.one("weight_global_scale")
        is_ordered = settings.values.get("actorder") in (True, "group", "dynamic")
        # Columns that were never ordered have the group -1.
        if is_ordered or (
            "weight_g_idx" in tensors and tensors.entry("weight_g_idx").read().min() >= 0
        ):
            keywords |= in_groups(tensors, "weight_g_idx", codes, weights.group_size)
        return keywords

    def inputs(self, tensors: LayerTensors) -> Keywords:
        group = self._group(tensors.name)
        if "output_activations" in group.values:
            raise ValueError(f"{group.where} quantizes outputs, which a layer cannot. {_CURE}")
        if "input_activations" not in group.values:
            return {"inputs": "float"}
        settings = group.section("input_activations")
        dynamic = settings.choice("dynamic", (True, False, "local"), False)
        inputs = _compressed_formats.input_format(settings, is_static=not dynamic)
        if dynamic is True:
            return {"inputs": inputs}
        if inputs._two_level:
            return {"inputs": inputs, "input_scale": tensors.one("input_global_scale")}
        if not settings.flag("symmetric", True) and tensors.one("input_zero_point", _INTEGERS):
            raise ValueError(f"its inputs have a static zero point, which a layer lacks. {_CURE}")
        return {"inputs": inputs, "input_scale": tensors.one("input_scale")}
