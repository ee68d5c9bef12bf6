"""A folder as transformers writes it: config.json, which names the method, and safetensors."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from pathlib import Path

from clquant.checkpoints import _own, _shards
from clquant.checkpoints._awq import Awq
from clquant.checkpoints._bitsandbytes import Bitsandbytes
from clquant.checkpoints._compressed import CompressedTensors
from clquant.checkpoints._contents import Contents, MakeLayer
from clquant.checkpoints._fp8 import Fp8
from clquant.checkpoints._gptq import Gptq
from clquant.checkpoints._scheme import FLOATS, LayerTensors, Scheme
from clquant.checkpoints._settings import Settings
from clquant.checkpoints._shards import Entry

_SCHEMES: dict[str, type[Scheme]] = {
    "compressed-tensors": CompressedTensors,
    "gptq": Gptq,
    "awq": Awq,
    "fp8": Fp8,
    "bitsandbytes": Bitsandbytes,
    _own.METHOD: _own.Own,
}
# Where AutoGPTQ and AutoAWQ kept their settings before transformers had a place for them.
_OLDER_FILES = {"quantize_config.json": "gptq", "quant_config.json": "awq"}


def _settings_in(folder: Path) -> Settings:
    if (path := folder / "config.json").exists():
        config = Settings.in_file(path)
        for part in (config, config.section("text_config")):
            for key in ("quantization_config", "compression_config"):
                if key in part.values:
                    return Settings(part.values[key], key)
    for name, method in _OLDER_FILES.items():
        if (folder / name).exists():
            settings = Settings.in_file(folder / name)
            settings.values.setdefault("quant_method", method)
            return settings
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing, so nothing says how the model is quantized")
    raise ValueError(
        "its config.json has no quantization_config, so it is no quantized checkpoint. Load a "
        "float model with transformers, and give it to clquant.torch.quantize_model"
    )


def _split(name: str) -> tuple[str, str]:
    """Into the module's name and the tensor's. bitsandbytes puts some under `weight`."""
    if match := re.fullmatch(
        r"(?:(.*?)\.)?(weight\.(?:\w*absmax|\w*quant_(?:map|state\..*)))", name
    ):
        return match[1] or "", match[2]
    module, _, key = name.rpartition(".")
    return module, key


def _in_order(names: Iterable[str]) -> list[str]:
    """Layer 2 comes before layer 10."""
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(8), name))


def _is_layer(own: dict[str, Entry], scheme: Scheme) -> bool:
    has_codes = "weight" in own and own["weight"].dtype not in FLOATS
    return has_codes or not own.keys().isdisjoint(scheme.signs)


def contents_of(path: Path) -> Contents:
    entries = _shards.entries_of(path)
    settings = _settings_in(path if path.is_dir() else path.parent)
    method = settings.choice("quant_method", _SCHEMES)
    scheme = _SCHEMES[method](settings)
    modules: dict[str, dict[str, Entry]] = {}
    for name in _in_order(entries):
        module, key = _split(name)
        modules.setdefault(module, {})[key] = entries[name]
    layers: dict[str, MakeLayer] = {
        name: functools.partial(scheme.layer, LayerTensors(name, own))
        for name, own in modules.items()
        if _is_layer(own, scheme)
    }
    if not layers:
        raise ValueError(f"its config says {method}, but none of its tensors holds codes")
    layers |= {name: layers[first] for name, first in scheme.same.items() if first in layers}
    rest = [name for name in _in_order(entries) if _split(name)[0] not in layers]
    scheme.check_names(rest)
    return Contents(method, layers, {name: entries[name].read for name in rest}, scheme.omissions)
