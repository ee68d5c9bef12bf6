"""FP8 with a scale for each block, as DeepSeek's models have, or for each tensor."""

from __future__ import annotations

import clquant as clq
from clquant.checkpoints._contents import Keywords
from clquant.checkpoints._scheme import E4M3, ForeignScheme, LayerTensors, parts
from clquant.checkpoints._settings import Settings

CACHE_SCALES = ("k_scale", "v_scale", "kv_scale", "output_scale")


def _either(tensors: LayerTensors, usual: str, other: str) -> str:
    return other if other in tensors and usual not in tensors else usual


class Fp8(ForeignScheme):
    signs = ("weight_scale_inv", "weight_scale")
    others = ("weight", "input_scale", "activation_scale", *CACHE_SCALES)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        settings.choice("fmt", ("e4m3",), "e4m3")
        key = "weight_block_size"
        self._block = settings.pair(key) if key in settings.values else None
        schemes = ("dynamic", "static")
        self._is_static = settings.choice("activation_scheme", schemes, "dynamic") == "static"
        has_powers = settings.choice("scale_fmt", ("float", "ue8m0"), "float") == "ue8m0"
        self._input_rule = "rceil" if has_powers else None
        if "kv_cache_scheme" in settings.values:
            self.omissions = ["the key-value cache"]

    def weight(self, tensors: LayerTensors) -> Keywords:
        codes = tensors.read("weight", (E4M3,), [None, None])
        key = _either(tensors, "weight_scale_inv", "weight_scale")  # both multiply
        if self._block is None:
            return {"codes": codes, "scales": tensors.one(key), "weights": E4M3}
        rows, columns = self._block
        scales = tensors.floats(key, [parts(len(codes), rows), parts(codes.shape[1], columns)])
        weights = clq.Format("fp8_block", group_rows=rows, group_size=columns)
        return {"codes": codes, "scales": scales, "weights": weights}

    def inputs(self, tensors: LayerTensors) -> Keywords:
        if self._is_static:
            scale = tensors.one(_either(tensors, "input_scale", "activation_scale"))
            return {"inputs": E4M3, "input_scale": scale}
        group_size = self._block[1] if self._block else None
        return {"inputs": clq.Format(E4M3, group_size=group_size, scale_rule=self._input_rule)}
