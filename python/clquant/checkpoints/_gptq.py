"""GPTQ, as AutoGPTQ and GPTQModel write it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from clquant.checkpoints._bits import unpacked
from clquant.checkpoints._contents import Keywords
from clquant.checkpoints._scheme import ForeignScheme, LayerTensors, parts
from clquant.checkpoints._settings import Settings

_WIDTHS = (2, 3, 4, 8)


def in_groups(
    tensors: LayerTensors, key: str, codes: NDArray[np.generic], group_size: int | None
) -> Keywords:
    """The tensor `key` has each column's group. A layer wants a group's columns side by side."""
    inputs = codes.shape[1]
    groups = tensors.read(key, ("int32", "int64"), [inputs])
    order = np.argsort(groups, kind="stable")
    if np.any(groups[order] != np.arange(inputs) // (group_size or max(inputs, 1))):
        raise ValueError(f"{key} does not put the inputs in groups of {group_size or inputs}")
    if np.all(order == np.arange(inputs)):
        return {"codes": codes}
    return {"codes": np.take(codes, order, axis=1), "permutation": order}


def _plus_one(words: NDArray[np.int32], bits: int, count: int) -> NDArray[np.uint8]:
    """Version 1 stores each zero point less 1. GPTQModel subtracts from whole words where fields
    do not straddle them, so that a 0 borrows from its neighbour."""
    if bits == 3:
        return (unpacked(words, bits, count) + np.uint8(1)) & np.uint8(7)
    ones = np.uint32(0xFFFFFFFF // ((1 << bits) - 1))
    return unpacked(words.view(np.uint32) + ones, bits, count)


class Gptq(ForeignScheme):
    signs = ("qweight", "qzeros", "g_idx")
    others = ("scales",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.choice("bits", _WIDTHS)
        settings.choice("is_marlin_format", (False,), False)
        key = "checkpoint_format" if "checkpoint_format" in settings.values else "format"
        self._is_first_version = settings.choice(key, ("gptq", "gptq_v2"), "gptq") == "gptq"
        if settings.values.get("rotation") or settings.values.get("adapter"):
            key = "rotation" if settings.values.get("rotation") else "adapter"
            settings.refuse(key, "clquant would leave that out")
        self._exceptions = [
            (settings.pattern(text.removeprefix("+:")), own)
            for text, own in settings.sections("dynamic").items()
            if not text.startswith("-:")  # such modules are in float
        ]

    def _settings_of(self, name: str) -> Settings:
        own = next((own.values for pattern, own in self._exceptions if pattern.match(name)), {})
        return Settings({"group_size": -1} | self.settings.values | own, self.settings.where)

    def weight(self, tensors: LayerTensors) -> Keywords:
        settings = self._settings_of(tensors.name)
        bits, group_size = settings.choice("bits", _WIDTHS), settings.group_size("group_size")
        is_ordered = "g_idx" in tensors or settings.flag("desc_act", False)
        words = tensors.read("qweight", ("int32",), [None, None])
        inputs, outputs = len(words) * 32 // bits, words.shape[1]
        if is_ordered and len(shape := tensors.entry("g_idx").shape) == 1:
            inputs = shape[0]
        if len(words) != parts(inputs * bits, 32):
            raise ValueError(
                f"qweight has {len(words)} rows, but g_idx has {inputs} inputs, which need "
                f"{parts(inputs * bits, 32)} at {bits} bits"
            )
        groups = parts(inputs, group_size)
        scales = tensors.floats("scales", [groups, outputs])
        zeros = tensors.read("qzeros", ("int32",), [groups, parts(outputs * bits, 32)])
        codes = unpacked(words.T, bits, inputs)
        return {
            **(in_groups(tensors, "g_idx", codes, group_size) if is_ordered else {"codes": codes}),
            "scales": scales.T,
            "zero_points": (_plus_one if self._is_first_version else unpacked)(
                zeros, bits, outputs
            ).T,
            "weights": f"uint{bits}",
            "group_size": group_size,
        }
